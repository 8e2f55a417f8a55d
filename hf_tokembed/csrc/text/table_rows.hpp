// The rows of the generated Unicode tables.
#pragma once

#include <cstddef>

// The tables leave out the inner braces.
#if defined(__clang__)
#pragma clang diagnostic ignored "-Wmissing-braces"
#endif

namespace tokembed::unicode {

struct Range {
    char32_t first, last;
};

template <size_t N>
struct Mapping {
    char32_t code;
    char32_t values[N];  // zeros follow the last value
};

// Gives `bits` to each code point in `ranges`.
template <class T, size_t N>
void paint(T* table, const Range (&ranges)[N], unsigned bits) {
    for (const Range range : ranges) {
        for (char32_t code = range.first; code <= range.last; ++code) table[code] |= static_cast<T>(bits);
    }
}

}  // namespace tokembed::unicode
