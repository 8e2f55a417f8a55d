// The vector kernels of BPE and Unigram pipelines. Beyond what kernel_loops.inc asks, the including file supplies
// `splat`, `equal`, `between`, `both`, `either`, `mask` and `with_bit` (a mask of the lanes that have that bit).

// 64 bytes, and masks with a bit for each.
struct Block {
    Vector parts[64 / kLanes];

    VECTOR_CODE explicit Block(const uint8_t* bytes) {
        for (size_t i = 0; i < 64 / kLanes; ++i) parts[i] = narrow(bytes + i * kLanes);
    }
    template <unsigned Bit>
    VECTOR_CODE uint64_t with() const {
        uint64_t all = 0;
        for (size_t i = 0; i < 64 / kLanes; ++i) all |= with_bit<Bit>(parts[i]) << i * kLanes;
        return all;
    }
    VECTOR_CODE uint64_t equal_to(uint8_t byte) const {
        uint64_t all = 0;
        for (size_t i = 0; i < 64 / kLanes; ++i) all |= mask(equal(parts[i], splat(byte))) << i * kLanes;
        return all;
    }
    VECTOR_CODE uint64_t within(uint8_t first, uint8_t last) const {
        uint64_t all = 0;
        for (size_t i = 0; i < 64 / kLanes; ++i) all |= mask(between(parts[i], first, last)) << i * kLanes;
        return all;
    }
    VECTOR_CODE uint64_t in(const AsciiSet& set) const {
        uint64_t all = 0;
        for (size_t i = 0; i < 64 / kLanes; ++i) all |= in_set(parts[i], set) << i * kLanes;
        return all;
    }
};

template <class U>
VECTOR_CODE size_t copy_ascii(const U* units, size_t count, size_t readable, const AsciiSet& stops, bool lower_case,
                              uint8_t* out) {
    const AsciiSet set = stops;  // a copy, which the stores cannot change
    for (size_t i = 0; i < count; i += kLanes) {
        const Vector bytes = narrow_within(units, i, readable);
        store(out + i, lower_case ? lower(bytes) : bytes);
        if (const uint64_t found = with_bit<0x80>(bytes) | in_set(bytes, set)) {
            return std::min<size_t>(count, i + first_bit(found));
        }
    }
    return count;
}

VECTOR_CODE size_t find_pair(const uint8_t* bytes, size_t count, const ByteSet& first, const ByteSet& second) {
    for (size_t i = 0; i < count; i += kLanes) {
        const uint64_t found = in_set(narrow(bytes + i), first) & in_set(narrow(bytes + i + 1), second);
        if (found) return std::min<size_t>(count, i + first_bit(found));
    }
    return count;
}

VECTOR_CODE inline void classify(const WordPattern& pattern, const uint8_t* bytes, uint32_t size, uint8_t* classes) {
    using namespace unicode;
    uint64_t beyond_ascii = 0;
    for (size_t i = 0; i < size; i += kLanes) {
        const Vector v = narrow(bytes + i);
        const Vector letters =
            either(both(between(v, 'a', 'z'), splat(kSmall)), both(between(v, 'A', 'Z'), splat(kCapital)));
        const Vector others = either(both(between(v, '0', '9'), splat(kDigit)), both(between(v, 9, 13), splat(kBlank)));
        const Vector newlines = both(either(equal(v, splat('\n')), equal(v, splat('\r'))), splat(kNewline));
        const Vector spaces = both(equal(v, splat(' ')), splat(kBlank | kPlainSpace));
        // This is right for U+4E00 to U+9FFF, which are all letters without case. The next loop corrects the others.
        const Vector han =
            either(both(between(v, 0x80, 0xE9), splat(kLetter)), both(between(v, 0x80, 0xBF), splat(kLater)));
        store(classes + i, either(either(either(letters, others), either(newlines, spaces)), han));
        beyond_ascii |= with_bit<0x80>(v);
    }
    const uint8_t* const table = unicode::classes();
    const uint8_t marks = mark_class(pattern);
    for (uint32_t base = 0; beyond_ascii && base < size; base += 64) {
        const Block block(bytes + base);
        const uint64_t all_leads = block.with<0x80>() & block.with<0x40>() & low_bits(size - base);
        const uint64_t han = block.within(0xE5, 0xE9) | (block.equal_to(0xE4) & block.within(0xB8, 0xBF) >> 1);
        for (uint64_t leads = all_leads & ~han; leads; leads &= leads - 1) {
            const uint32_t at = base + first_bit(leads), word = load<uint32_t>(bytes + at);
            const uint32_t two = (word & 0x1F) << 6 | (word >> 8 & 0x3F), three = two << 6 | (word >> 16 & 0x3F);
            const uint32_t is_long = word >> 5 & 1;
            uint32_t code = is_long ? three : two;
            const bool is_longest = (word & 0xF0) == 0xF0;
            if (is_longest) code = (three & 0x7FFF) << 6 | (word >> 24 & 0x3F);
            const uint8_t found = table[code] == kMarking ? marks : table[code];
            classes[at] = found;
            classes[at + 1] = classes[at + 1 + is_long] = found | kLater;
            if (is_longest) classes[at + 3] = found | kLater;
        }
    }
    std::memset(classes - kLookBack, kBlank | kNewline, kLookBack);
    std::memset(classes + size, kBlank | kNewline, 64);
}

// Which of 64 bytes start a word by the common rules, and where those rules may be wrong. Both hold for bits 7 to 62.
template <WordPattern::Kind K>
VECTOR_CODE inline uint64_t word_starts(const WordPattern& pattern, const Block& bytes, const Block& classes,
                                        uint64_t& doubts) {
    using namespace unicode;
    const uint64_t small = classes.with<kSmall>(), capital = classes.with<kCapital>(), letter = small | capital;
    const uint64_t digit = classes.with<kDigit>(), blank = classes.with<kBlank>(), later = classes.with<kLater>();
    const uint64_t symbol = ~(letter | digit | blank), after_space = classes.with<kPlainSpace>() << 1;
    const uint64_t contraction = bytes.equal_to('\'') & letter >> 1;
    const uint64_t new_symbol = symbol & ~(symbol << 1) & ~after_space;
    doubts = blank & later;
    if constexpr (K == WordPattern::Kind::gpt2) {
        doubts |= contraction & new_symbol;
        const uint64_t runs = (letter & ~(letter << 1)) | (digit & ~(digit << 1));
        return (runs & ~after_space) | new_symbol | (blank & ~(blank << 1 & blank >> 1));
    } else {
        const uint64_t newline = classes.with<kNewline>(), gap = blank & ~newline;
        uint64_t leader = new_symbol;
        for (int i = 0; i < 3; ++i) leader |= leader << 1 & later;
        uint64_t starts = (letter & ~((letter | gap | leader) << 1)) | new_symbol;
        starts |= (gap & ~(gap << 1 & blank >> 1)) | (newline & (letter | digit) << 1);
        starts |= digit & (pattern.digits == 1 ? ~later : ~(digit << 1));
        // A later newline draws in the whitespace before it.
        doubts |= newline & gap << 1;
        if (pattern.digits != 1) doubts |= digit & digit << 1 & digit << 2 & digit << 3;
        if constexpr (K == WordPattern::Kind::llama3) {
            doubts |= contraction & new_symbol;
        } else {
            const uint64_t only_capital = capital & ~small;
            starts |= only_capital & small << 1;
            doubts |= (contraction & letter << 1) | (only_capital & (small & capital) << 1);
            doubts |= (classes.with<kMarking>() & ~(letter << 1)) | (bytes.equal_to('/') & newline << 1);
        }
        return starts;
    }
}

// Windows overlap, so that no mask needs a carry. An anchor always starts a word and ends all doubt, so the plain
// matcher takes over between two of them. It is a space after anything but whitespace, or the end of a run of letters.
template <WordPattern::Kind K>
VECTOR_CODE size_t find_words_by(const WordPattern& pattern, const uint8_t* bytes, uint32_t size,
                                 const uint8_t* classes, uint32_t* const starts) {
    using namespace unicode;
    constexpr uint32_t kBack = 7, kStep = 56, kWindows = 32;
    const auto is_anchor = [&](uint32_t at) {
        const uint8_t before = (classes - 1)[at];
        if (bytes[at] == ' ') return !(before & kBlank);
        return before & kLetter && !(before & kMarking) && !(classes[at] & kLetter) && bytes[at] != '\'';
    };
    uint32_t* out = starts;
    for (uint32_t next = 0; next < size;) {
        // The masks of many windows come before any position is written, so that they do not wait for those stores.
        const uint32_t first = next, count = std::min(kWindows, (size - first + kStep - 1) / kStep);
        uint64_t found[kWindows], doubts[kWindows];
        for (uint32_t i = 0, base = first; i < count; ++i, base += kStep) {
            const uint64_t inside = low_bits(std::min(kStep, size - base));
            uint64_t doubted;
            found[i] = word_starts<K>(pattern, Block(bytes + base - kBack), Block(classes + base - kBack), doubted);
            found[i] = found[i] >> kBack & inside;
            doubts[i] = doubted >> kBack & inside;
        }
        found[0] |= first == 0;
        for (uint32_t i = 0; i < count;) {
            const uint32_t base = first + i * kStep;
            out = write_positions<kStep>(found[i] & (doubts[i] ^ (doubts[i] - 1)), base, out);
            next = base + kStep;
            if (!doubts[i]) {
                ++i;
                continue;
            }
            const uint32_t doubt = base + first_bit(doubts[i]);
            do next = *--out;
            while (next > 0 && !is_anchor(next));
            do next = word_end(pattern, bytes, classes, *out++ = next, size);
            while (next < size && (next <= doubt || !is_anchor(next)));
            if ((i = (next - first) / kStep) >= count) break;
            const uint64_t rest = ~low_bits((next - first) % kStep);
            found[i] &= rest;
            doubts[i] &= rest;
        }
    }
    *out = size;
    return static_cast<size_t>(out - starts);
}

VECTOR_CODE size_t pattern_words(const WordPattern& pattern, const uint8_t* bytes, uint32_t size, uint8_t* classes,
                                 uint32_t* starts) {
    using Kind = WordPattern::Kind;
    classify(pattern, bytes, size, classes);
    return pattern.kind == Kind::gpt2     ? find_words_by<Kind::gpt2>(pattern, bytes, size, classes, starts)
           : pattern.kind == Kind::llama3 ? find_words_by<Kind::llama3>(pattern, bytes, size, classes, starts)
                                          : find_words_by<Kind::o200k>(pattern, bytes, size, classes, starts);
}

constexpr AsciiSet kBlanks = [] {
    AsciiSet set;
    for (const char c : " \t\n\v\f\r") {
        if (c) set.add(static_cast<uint32_t>(c));
    }
    return set;
}();

VECTOR_CODE size_t spaced_words(const Spacing& spacing, const uint8_t* bytes, uint32_t size, uint32_t* const starts,
                                uint32_t* const ends) {
    uint32_t *start = starts, *end = ends;
    if (!spacing.drops_blanks) {
        for (uint32_t base = 0; base < size; base += 63) {
            const Block block(bytes + base - 1);
            const uint64_t letter = block.in(kAsciiLetters), apart = block.in(spacing.apart);
            const uint64_t found =
                (block.equal_to(' ') >> 1 & ~block.in(spacing.glued)) | (letter & apart >> 1) | (apart & letter >> 1);
            start = write_positions((found | (base == 0)) & low_bits(size - base), base, start);
        }
        *start = size;
        std::copy(starts + 1, start + 1, ends);
        return static_cast<size_t>(start - starts);
    }
    // Bit 0 is the byte before `base`, and bit 63 is only looked at.
    for (uint32_t base = 0; base <= size; base += 62) {
        const Block block(bytes + base - 1);
        const uint64_t inside = low_bits(size - base + 1) & ~uint64_t{base == 0};
        const uint64_t sign = block.equal_to(kWrittenSign) & inside;
        const uint64_t ink = ~(block.in(kBlanks) | sign) & inside;
        const uint64_t letter = block.in(kAsciiLetters)&ink, apart = block.in(spacing.apart) & ink;
        const uint64_t change = (letter & apart << 1) | (apart & letter << 1);
        start = write_positions((sign | change | (~ink & ink >> 1)) >> 1 & low_bits(62), base, start);
        end = write_positions((change | (~ink & (ink | sign) << 1)) >> 1 & low_bits(62), base, end);
    }
    return static_cast<size_t>(start - starts);
}
