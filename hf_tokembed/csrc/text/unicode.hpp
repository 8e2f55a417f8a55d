// What the reference tokenizer believes about each code point.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tokembed::unicode {

enum Property : uint16_t {
    kControl = 1,  // deleted by cleaning
    kSpace = 2,
    kPunctuation = 4,
    kChinese = 8,
    kAccent = 16,     // deleted when accents are stripped
    kWord = 32,       // blocks a `single_word` token beside it
    kCombining = 64,  // NFD may reorder it
    kDecomposes = 128,
    kUpper = 256,
    // These are for our own word rule.
    kMark = 512,       // belongs to the character before it
    kSymbol = 1024,    // or punctuation
    kUnspaced = 2048,  // of a script in which whitespace does not part the words
};

// True if `code` has any of `properties`.
bool has(char32_t code, unsigned properties);

// Zero for a character that NFD never moves; otherwise it sorts as the combining class does.
unsigned combining_rank(char32_t code);

// Each writes the result, `code` itself where nothing changes, and returns its length.
constexpr size_t kMaxDecomposition = 4;
constexpr size_t kMaxLowerCase = 2;
size_t decompose(char32_t code, char32_t* out);
size_t lower_case(char32_t code, char32_t* out);

}  // namespace tokembed::unicode
