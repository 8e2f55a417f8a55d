// The ways in which BPE and Unigram pipelines find words. Each regular expression is matched by hand.
#pragma once

#include <cstddef>
#include <cstdint>

#include "text/classes.hpp"
#include "text/kernels.hpp"

namespace tokembed {

struct WordPattern {
    enum class Kind { gpt2, llama3, o200k } kind = Kind::gpt2;
    uint32_t digits = 3;  // the most in a word, 1 or 3. GPT-2 has no limit.
    bool marks_are_letters = false;
};

// Where words start in SentencePiece's text, in which the space sign has become a space.
struct Spacing {
    // Whitespace parts words, and the last byte of it starts the next. The sign is then `kWrittenSign`, and the
    // text must start with one of the two.
    bool drops_blanks = false;
    AsciiSet glued;  // otherwise each space starts a word, but for those after one of these
    AsciiSet apart;  // either way, so does a change from a letter of ASCII to one of these, or back
};
constexpr uint8_t kWrittenSign = 0xF8;

constexpr AsciiSet kAsciiLetters = [] {
    AsciiSet set;
    for (uint32_t c = 'a'; c <= 'z'; ++c) set.add(c), set.add(c ^ 0x20);
    return set;
}();

// Kernels read this many classes before a text's first, and as many bytes.
constexpr size_t kLookBack = 8;

// The class that `pattern` gives to marks.
inline uint8_t mark_class(const WordPattern& pattern) {
    using namespace unicode;
    return pattern.kind == WordPattern::Kind::o200k ? kLetter | kMarking : pattern.marks_are_letters ? kLetter : 0;
}

// Where the word that starts at `at` ends. Each byte has its character's class, with `kLater` after the first.
uint32_t word_end(const WordPattern& pattern, const uint8_t* bytes, const uint8_t* classes, uint32_t at, uint32_t size);

// The plain twins of the kernels of these names.
size_t find_pattern_words(const WordPattern& pattern, const uint8_t* bytes, uint32_t size, uint8_t* classes,
                          uint32_t* starts);
size_t find_spaced_words(const Spacing& spacing, const uint8_t* bytes, uint32_t size, uint32_t* starts, uint32_t* ends);

}  // namespace tokembed
