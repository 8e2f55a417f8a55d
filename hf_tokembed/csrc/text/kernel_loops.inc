// The vector kernels, written once over a `Vector` of bytes. The including file supplies, for its instruction set:
// VECTOR_CODE, kLanes, `narrow` (units to bytes, anything beyond ASCII to 0x80 or more), `store`, `lower`,
// `store_widened` (eight bytes as 32-bit numbers, plus two more numbers),
// the masks `in_set`, `unprintable` and `separators` (a bit per lane), `first_bit` and `bit_count`.

constexpr AsciiSet kPunctuation = [] {
    AsciiSet set;
    for (uint8_t c = 0; c < 0x80; ++c) {
        if (is_ascii_punctuation(c)) set.add(c);
    }
    return set;
}();

// The vector at `i`. Near the end of the text it moves `i` back, over units that the caller has passed already.
template <class U>
VECTOR_CODE inline Vector narrow_within(const U* units, size_t& i, size_t readable) {
    if (readable >= kLanes) return narrow(units + (i = std::min(i, readable - kLanes)));
    U tail[kLanes] = {};
    std::memcpy(tail, units, readable * sizeof(U));
    return narrow(tail);
}

VECTOR_CODE inline uint64_t in_set(Vector bytes, const ByteSet& set) {
    return in_set(bytes, set.ascii) | (set.beyond ? with_bit<0x80>(bytes) : 0);
}

template <class U, class Set>
VECTOR_CODE inline size_t find_in(const U* units, size_t count, size_t readable, const Set& set) {
    for (size_t i = 0; i < count; i += kLanes) {
        if (const uint64_t found = in_set(narrow_within(units, i, readable), set)) {
            return std::min<size_t>(count, i + first_bit(found));
        }
    }
    return count;
}

template <class U>
VECTOR_CODE size_t find(const U* units, size_t count, size_t readable, const ByteSet& set) {
    return set.beyond ? find_in(units, count, readable, set) : find_in(units, count, readable, set.ascii);
}

template <class U>
VECTOR_CODE size_t copy_printable(const U* units, size_t count, size_t readable, bool lower_case, uint8_t* out) {
    for (size_t i = 0; i < count; i += kLanes) {
        const Vector bytes = narrow_within(units, i, readable);
        store(out + i, lower_case ? lower(bytes) : bytes);
        if (const uint64_t found = unprintable(bytes)) return std::min<size_t>(count, i + first_bit(found));
    }
    return count;
}

// For each byte, the numbers of its set bits.
constexpr auto kSetBits = [] {
    std::array<std::array<uint8_t, 8>, 256> table{};
    for (size_t byte = 0; byte < 256; ++byte) {
        for (uint8_t bit = 0, count = 0; bit < 8; ++bit) {
            if (byte >> bit & 1) table[byte][count++] = bit;
        }
    }
    return table;
}();

// Writes eight positions at a time, however many there are: a loop over the set bits would be mispredicted.
template <uint32_t Count = 64>
VECTOR_CODE inline uint32_t* write_positions(uint64_t bits, uint32_t base, uint32_t* out) {
    for (uint32_t first = 0; first < Count; first += 8) {
        const auto byte = static_cast<uint8_t>(bits >> first);
        store_widened(out, kSetBits[byte].data(), base, first);
        out += bit_count(byte);
    }
    return out;
}

VECTOR_CODE size_t find_words(const uint8_t* bytes, size_t count, uint32_t* starts, uint32_t* ends) {
    const uint32_t* const first = starts;
    uint64_t letter_carry = 0, mark_carry = 0;
    for (uint32_t base = 0; base <= count;) {  // position `count` ends the last word
        // The masks of many blocks come before any position is written, so that they do not wait for those stores.
        constexpr uint32_t kBlocks = 32;
        const auto blocks = static_cast<uint32_t>(std::min<size_t>(kBlocks, (count - base) / 64 + 1));
        uint64_t start_bits[kBlocks], end_bits[kBlocks];
        for (uint32_t i = 0, at = base; i < blocks; ++i, at += 64) {
            uint64_t gaps = 0, marks = 0;
            for (size_t lane = 0; lane < 64; lane += kLanes) {
                const Vector block = narrow(bytes + at + lane);
                gaps |= separators(block) << lane;
                marks |= in_set(block, kPunctuation) << lane;
            }
            const uint64_t inside = low_bits(static_cast<uint32_t>(count - at));
            const uint64_t letters = ~(gaps | marks) & inside;
            marks &= inside;
            const uint64_t after_letter = letters << 1 | letter_carry;
            start_bits[i] = (letters & ~after_letter) | marks;
            end_bits[i] = (~letters & after_letter) | marks << 1 | mark_carry;
            letter_carry = letters >> 63;
            mark_carry = marks >> 63;
        }
        for (uint32_t i = 0; i < blocks; ++i, base += 64) {
            starts = write_positions(start_bits[i], base, starts);
            ends = write_positions(end_bits[i], base, ends);
        }
    }
    return static_cast<size_t>(starts - first);
}

#include "text/pattern_loops.inc"

constexpr Kernels kVector{{find, copy_printable, copy_ascii},
                          {find, copy_printable, copy_ascii},
                          {find, copy_printable, copy_ascii},
                          kName,
                          find_words,
                          pattern_words,
                          spaced_words,
                          find_pair};
