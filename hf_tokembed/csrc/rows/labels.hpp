// Turns the spans that a model must find, or is asked about, into labels of tokens and ranges of them.
// It works on whole sequences, so nothing depends on the windows that are cut later.
#pragma once

#include <vector>

#include "engine.hpp"
#include "inputs.hpp"
#include "pieces/coverage.hpp"
#include "rows/words.hpp"

namespace tokembed {

// The tokens [begin, end) of a sample's text number `text`.
struct Target {
    uint32_t begin, end, text;
    int32_t label;
};

// The error for a span that lies in its text, but covers no token. `kind` is "label", "target" or "answer".
Message covers_no_token(const char* kind, const CharSpan& span, const Label& label);

class Labeller {
public:
    Labeller(const Engine& engine, const Inputs& inputs, const Options& options, Pulse& pulse)
        : engine_(engine), inputs_(inputs), options_(options), words_(engine, options, pulse, true) {}

    // Appends the sequence's labels to `tokens`, and sets the sample's `targets` and `answer` if they lie in it.
    void add(size_t sample, uint32_t text, const Sequence& sequence, Tokens& tokens, Target* targets, Target& answer);

private:
    void read_text(const Text& text);
    void check(const CharSpan& span, const Label& label) const;
    uint32_t offset(int64_t character) const;
    std::pair<uint32_t, uint32_t> tokens_under(const CharSpan& span) const;
    std::vector<CharSpan> apart(SpanRange spans) const;
    void label_spans(SpanRange spans);
    void label_words(SpanRange words, size_t count);
    void set(uint32_t token, int32_t id, const Label& label);
    bool is_text(uint32_t token) const { return !engine_.is_tag(tokens_->ids[token]); }
    bool is_blank(uint32_t token) const { return words_.ink(token).empty(); }

    const Engine& engine_;
    const Inputs& inputs_;
    const Options& options_;
    Words words_;

    size_t sample_ = 0;
    Sequence sequence_{};
    Tokens* tokens_ = nullptr;
    int64_t length_ = 0;           // of the text, in characters
    std::vector<uint32_t> bytes_;  // with byte offsets: before each character
    Coverage coverage_;
};

}  // namespace tokembed
