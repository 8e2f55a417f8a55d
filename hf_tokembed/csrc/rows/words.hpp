// The word rule, which labelling, predicting and pooling share. docs/reference/spans.md states it.
// Tokenizers disagree on what a word is: some end one only at whitespace, and some take a whole text for one.
#pragma once

#include <vector>

#include "engine.hpp"
#include "inputs.hpp"
#include "parallel.hpp"
#include "pieces/tokens.hpp"

namespace tokembed {

// The tokens [first, last), and their characters with their combining marks and without whitespace at either end.
struct Word {
    uint32_t first, last;
    uint32_t start, end;
};

// The offsets of what a token holds besides the whitespace at its ends.
struct Ink {
    uint32_t start, end;

    bool empty() const { return start >= end; }
};

class Words {
public:
    // With `splits_unspaced`, each character of a script that is written without spaces may be a word.
    Words(const Engine& engine, const Options& options, Pulse& pulse, bool splits_unspaced)
        : engine_(engine), options_(options), pulse_(pulse), splits_unspaced_(splits_unspaced) {}

    // The source is one whole text, and the tokens are aligned.
    void read(const Source& source, const Sequence& sequence, const Tokens& tokens);

    // The length of the text, in the unit of offsets.
    uint32_t extent() const { return static_cast<uint32_t>(codes_.size()); }
    // Empty for a tag.
    Ink ink(uint32_t token) const { return inks_[token - sequence_.first]; }
    // Whitespace that the tokenizer takes for a word starts one too, so that it has a label to learn.
    bool starts_at(uint32_t token) const { return start_in(token) != kNoStart; }
    // Where that word starts: at the token's ink, unless the token first ends another word and holds the space after
    // it.
    uint32_t start_in(uint32_t token) const { return starts_[token - sequence_.first]; }
    // None holds whitespace, so a token that reaches across some is in several.
    std::vector<Word> list() const;

private:
    static constexpr uint32_t kNoStart = ~uint32_t{0};

    void read_characters(const Source& source);
    void find_starts();
    Ink trimmed(const Place& place, uint32_t floor) const;
    Ink without_whitespace(Ink ink) const;
    bool continues_character(uint32_t offset) const;
    bool breaks_at(uint32_t offset) const;
    bool joins(uint32_t offset) const;
    bool is_possessive(uint32_t offset) const;
    Ink take_word(Ink& rest) const;
    uint32_t past(uint32_t offset) const;
    uint32_t past_marks(uint32_t end) const;

    // Offsets that lie outside the text read as a space.
    char32_t code(uint32_t offset) const { return offset < codes_.size() ? codes_[offset] : U' '; }
    bool has(uint32_t offset, unsigned properties) const;
    bool is_letter_or_digit(uint32_t offset) const;
    // The offset of the neighbouring character that has none of the `skipped` properties.
    uint32_t before(uint32_t offset, unsigned skipped) const;
    uint32_t after(uint32_t offset, unsigned skipped) const;

    const Engine& engine_;
    const Options& options_;
    Pulse& pulse_;
    const bool splits_unspaced_;

    Sequence sequence_{};
    const Tokens* tokens_ = nullptr;
    Buffer<char32_t> codes_;   // by offset
    Buffer<Ink> inks_;         // by token
    Buffer<uint32_t> starts_;  // by token
};

}  // namespace tokembed
