// The loops that use vector instructions. Every set gives the same results as the plain one.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tokembed {

// A set of ASCII characters, laid out for a table lookup on each half of a byte.
struct AsciiSet {
    uint8_t columns[16] = {};  // bit (c >> 4) of columns[c & 15]

    constexpr void add(uint32_t c) { columns[c & 15] = static_cast<uint8_t>(columns[c & 15] | 1 << (c >> 4)); }
    constexpr bool has(uint32_t c) const { return c < 0x80 && (columns[c & 15] >> (c >> 4) & 1); }
};

// A set of bytes that has all of those beyond ASCII, or none.
struct ByteSet {
    AsciiSet ascii;
    bool beyond = false;

    void add(uint8_t byte) { byte < 0x80 ? ascii.add(byte) : void(beyond = true); }
    void add_all() {
        for (uint8_t byte = 0; byte <= 0x80; ++byte) add(byte);
    }
    bool has(uint32_t byte) const { return byte < 0x80 ? ascii.has(byte) : beyond; }
};

struct WordPattern;
struct Spacing;

// Kernels may touch this many items past the end of the core's own buffers, but never past a caller's text.
constexpr size_t kSlack = 64;

// Kernels over source text take `count` units to work on, out of `readable` that may be loaded.
template <class U>
struct SourceKernels {
    // The index of the first unit in `set`, or `count`.
    size_t (*find)(const U* units, size_t count, size_t readable, const ByteSet& set);
    // Copies the leading run of printable ASCII and returns its length.
    size_t (*copy_printable)(const U* units, size_t count, size_t readable, bool lower_case, uint8_t* out);
    // The same for any ASCII that is not in `stops`.
    size_t (*copy_ascii)(const U* units, size_t count, size_t readable, const AsciiSet& stops, bool lower_case,
                         uint8_t* out);
};

struct Kernels : SourceKernels<uint8_t>, SourceKernels<uint16_t>, SourceKernels<uint32_t> {
    const char* name;
    // Writes where each word of normalised text starts and ends, and returns how many there are.
    size_t (*find_words)(const uint8_t* bytes, size_t count, uint32_t* starts, uint32_t* ends);
    // The same for byte-level BPE, whose words end where the next starts. It uses `classes` as room to work in.
    size_t (*find_pattern_words)(const WordPattern& pattern, const uint8_t* bytes, uint32_t size, uint8_t* classes,
                                 uint32_t* starts);
    // And for SentencePiece.
    size_t (*find_spaced_words)(const Spacing& spacing, const uint8_t* bytes, uint32_t size, uint32_t* starts,
                                uint32_t* ends);
    // The index of the first byte in `first` whose next is in `second`, or `count`.
    size_t (*find_pair)(const uint8_t* bytes, size_t count, const ByteSet& first, const ByteSet& second);

    template <class U>
    const SourceKernels<U>& on(const U*) const {
        return *this;
    }
};

const Kernels& plain_kernels();
// The fastest set that this CPU runs.
const Kernels& best_kernels();

}  // namespace tokembed
