// What the reference's word patterns, normal forms and graphemes believe about each code point.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tokembed::unicode {

// What the word patterns ask of a character. One with none of the first four bits is a symbol.
enum Class : uint8_t {
    kSmall = 1,  // a letter without case has this bit and the next
    kCapital = 2,
    kDigit = 4,
    kBlank = 8,
    kNewline = 16,  // CR or LF
    kMarking = 32,
    kPlainSpace = 64,
    kLater = 128,  // not in the table: it flags a byte that continues a character
    kLetter = kSmall | kCapital,
    kNotSymbol = kLetter | kDigit | kBlank,
};

enum Trait : uint16_t {
    kStripped = 1,  // by StripAccents
    kComposes = 2,  // NFC may join it to an earlier character
    kCompatible = 4,
    // Its part in graphemes:
    kExtending = 8,
    kLeading = 16,
    kAlone = 32,
    kPicture = 64,
    kInPicture = 128,
    kConsonant = 256,
    kLinker = 512,
    kInConjunct = 1024,
    kTakesVowel = 2048,
    kTakesTail = 4096,
    kSyllable = 8192,
};

// By code point.
const uint8_t* classes();
unsigned traits(char32_t code);

// What NFC makes of the two, or zero.
char32_t compose(char32_t first, char32_t second);

// As `decompose`, for NFKD.
constexpr size_t kMaxCompatibleForm = 18;
size_t decompose_compatibly(char32_t code, char32_t* out);

}  // namespace tokembed::unicode
