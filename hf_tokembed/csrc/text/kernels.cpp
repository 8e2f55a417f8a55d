#include "text/kernels.hpp"

#include "text/normal_form.hpp"
#include "text/word_patterns.hpp"

namespace tokembed {
namespace {

template <class U>
size_t find(const U* units, size_t count, size_t, const ByteSet& set) {
    size_t i = 0;
    while (i < count && !set.has(units[i])) ++i;
    return i;
}

template <class U>
size_t copy_printable(const U* units, size_t count, size_t, bool lower_case, uint8_t* out) {
    size_t i = 0;
    for (; i < count && units[i] >= ' ' && units[i] < 0x7F; ++i) {
        const bool lowered = lower_case && units[i] >= 'A' && units[i] <= 'Z';
        out[i] = static_cast<uint8_t>(lowered ? units[i] | 0x20 : units[i]);
    }
    return i;
}

size_t find_words(const uint8_t* bytes, size_t count, uint32_t* starts, uint32_t* ends) {
    size_t words = 0;
    for (uint32_t i = 0; i < count;) {
        const uint32_t start = i++;
        if (is_separator(bytes[start])) continue;
        if (!is_ascii_punctuation(bytes[start])) {
            while (i < count && !is_separator(bytes[i]) && !is_ascii_punctuation(bytes[i])) ++i;
        }
        starts[words] = start;
        ends[words++] = i;
    }
    return words;
}

template <class U>
size_t copy_ascii(const U* units, size_t count, size_t, const AsciiSet& stops, bool lower_case, uint8_t* out) {
    size_t i = 0;
    for (; i < count && units[i] < 0x80 && !stops.has(units[i]); ++i) {
        const bool lowered = lower_case && units[i] >= 'A' && units[i] <= 'Z';
        out[i] = static_cast<uint8_t>(lowered ? units[i] | 0x20 : units[i]);
    }
    return i;
}

size_t find_pair(const uint8_t* bytes, size_t count, const ByteSet& first, const ByteSet& second) {
    size_t i = 0;
    while (i < count && !(first.has(bytes[i]) && second.has(bytes[i + 1]))) ++i;
    return i;
}

constexpr Kernels kPlain{{find, copy_printable, copy_ascii},
                         {find, copy_printable, copy_ascii},
                         {find, copy_printable, copy_ascii},
                         "plain",
                         find_words,
                         find_pattern_words,
                         find_spaced_words,
                         find_pair};

}  // namespace

const Kernels& plain_kernels() { return kPlain; }

#if !defined(__x86_64__) && !defined(_M_X64) && !defined(__aarch64__)
const Kernels& best_kernels() { return kPlain; }
#endif

}  // namespace tokembed
