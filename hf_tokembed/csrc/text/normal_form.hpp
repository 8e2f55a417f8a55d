// Normalised text: UTF-8 in which word boundaries can be found from single bytes. It spends bytes that UTF-8 never
// uses on three things:
//
//   FF ... FF        around punctuation beyond ASCII, which is a word of its own
//   F5-F9 FA-FE      whitespace other than the space (cleaning leaves none)
//   FF C0 FF         the place of a token that was cut out before normalising
//
// So a word ends at a space, at a byte from F5 up, and on both sides of ASCII punctuation.
#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>

#include "text/text.hpp"

namespace tokembed {

constexpr uint8_t kFirstSeparator = 0xF5;
constexpr uint8_t kFence = 0xFF;
constexpr uint8_t kPlaceholder = 0xC0;

constexpr bool is_separator(uint8_t byte) { return byte == ' ' || byte >= kFirstSeparator; }

constexpr bool is_ascii_punctuation(uint8_t byte) {
    const bool letter = (byte | 0x20) >= 'a' && (byte | 0x20) <= 'z';
    return byte > ' ' && byte < 0x7F && !letter && !(byte >= '0' && byte <= '9');
}

constexpr char32_t kOtherSpaces[] = {0x09,   0x0A,   0x0B,   0x0C,   0x0D,   0x85,   0xA0,   0x1680,
                                     0x2000, 0x2001, 0x2002, 0x2003, 0x2004, 0x2005, 0x2006, 0x2007,
                                     0x2008, 0x2009, 0x200A, 0x2028, 0x2029, 0x202F, 0x205F, 0x3000};

inline uint8_t* write_other_space(char32_t code, uint8_t* out) {
    const auto index = std::find(std::begin(kOtherSpaces), std::end(kOtherSpaces), code) - kOtherSpaces;
    *out++ = static_cast<uint8_t>(kFirstSeparator + index / 5);
    *out++ = static_cast<uint8_t>(kFirstSeparator + 5 + index % 5);
    return out;
}

// Reads normalised text by characters, as `Text` reads the source. A placeholder reads as U+FFFD.
struct NormalText {
    const uint8_t* bytes;
    uint32_t size;

    Char at(uint32_t position) const {
        const uint8_t* p = bytes + position;
        if (*p < kFirstSeparator) return read_utf8(p, size - position);
        if (*p != kFence) return {kOtherSpaces[(p[0] - kFirstSeparator) * 5 + (p[1] - kFirstSeparator - 5)], 2};
        const Char inner = read_utf8(p + 1, size - position - 1);
        return {inner.code, inner.width + 2};
    }

    Char before(uint32_t position) const {
        uint32_t start = position - 1;
        if (bytes[start] == kFence) {
            do --start;
            while (bytes[start] != kFence);
        } else if (bytes[start] >= kFirstSeparator) {
            --start;
        } else {
            while (is_continuation(bytes[start])) --start;
        }
        return at(start);
    }
};

}  // namespace tokembed
