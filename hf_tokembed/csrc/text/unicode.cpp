#include "text/unicode.hpp"

#include <algorithm>
#include <iterator>

#include "text/table_rows.hpp"

namespace tokembed::unicode {
namespace {

#include "text/unicode_data.inc"

constexpr Range kHangul{0xAC00, 0xD7A3};

// Static, so the pages of unassigned planes are never touched.
uint16_t properties_of[0x110000];

// Filled when the library loads, before any thread or fork can see it half done.
[[maybe_unused]] const bool painted = [] {
    paint(properties_of, kControlRanges, kControl);
    paint(properties_of, kSpaceRanges, kSpace);
    paint(properties_of, kPunctuationRanges, kPunctuation);
    paint(properties_of, kChineseRanges, kChinese);
    paint(properties_of, kAccentRanges, kAccent);
    paint(properties_of, kWordRanges, kWord);
    paint(properties_of, kMarkRanges, kMark);
    paint(properties_of, kSymbolRanges, kSymbol);
    paint(properties_of, kUnspacedRanges, kUnspaced);
    for (const auto& entry : kCombiningRanks) properties_of[entry.code] |= kCombining;
    for (const auto& entry : kDecompositions) properties_of[entry.code] |= kDecomposes;
    for (const auto& entry : kLowerCases) properties_of[entry.code] |= kUpper;
    paint(properties_of, {kHangul}, kDecomposes);
    return true;
}();

template <size_t N, size_t Count>
size_t map(const Mapping<N> (&table)[Count], Property listed, char32_t code, char32_t* out) {
    out[0] = code;
    if (!has(code, listed)) return 1;
    const auto entry = std::partition_point(table, table + Count, [&](const auto& e) { return e.code < code; });
    size_t length = 0;
    for (; length < N && entry->values[length]; ++length) out[length] = entry->values[length];
    return length;
}

}  // namespace

bool has(char32_t code, unsigned properties) { return properties_of[code] & properties; }

unsigned combining_rank(char32_t code) {
    char32_t rank = 0;
    if (has(code, kCombining)) map(kCombiningRanks, kCombining, code, &rank);
    return rank;
}

size_t decompose(char32_t code, char32_t* out) {
    if (code < kHangul.first || code > kHangul.last) return map(kDecompositions, kDecomposes, code, out);
    const char32_t index = code - kHangul.first;
    out[0] = 0x1100 + index / (21 * 28);
    out[1] = 0x1161 + index / 28 % 21;
    out[2] = 0x11A7 + index % 28;
    return index % 28 ? 3 : 2;
}

size_t lower_case(char32_t code, char32_t* out) { return map(kLowerCases, kUpper, code, out); }

}  // namespace tokembed::unicode
