// The middle of the pipeline, where tokenizers differ: from stretches of plain text to tokens.
#pragma once

#include <memory>

#include "parallel.hpp"
#include "pieces/tokens.hpp"
#include "spec.hpp"
#include "text/text.hpp"
#include "text/unicode.hpp"

namespace tokembed {

// Takes one text at a time, in order, and appends to a `Tokens`. Stretches fed one after another are joined.
// A token's place may end one unit past the start of its last character, however wide that is.
class Splitter {
public:
    virtual ~Splitter() = default;

    virtual void feed(const Text& text, uint32_t start, uint32_t end) = 0;
    virtual void cut(const Cut& cut) = 0;
    // Emits what later text cannot change, which at the `last` is everything.
    virtual void flush(bool last) = 0;
    // Forgets what it has not emitted, ready for another text.
    virtual void reset() = 0;
    // Takes the next text for the rest of a word.
    virtual void resume() {}
    // Bytes held back so far.
    virtual size_t backlog() const = 0;
};

// Immutable, and shared by the splitters of all threads.
class Model {
public:
    virtual ~Model() = default;

    virtual std::unique_ptr<Splitter> splitter(Tokens& out, const Options& options, Pulse& pulse) const = 0;
    // The same pieces, shared, under other added tokens. Only WordPiece, which is slow to build, offers this.
    virtual std::unique_ptr<Model> with_added_tokens(const EngineSpec&) const { return nullptr; }
    // About how much text gives a token, erring high.
    virtual uint32_t units_per_token() const = 0;
    // False if one of the added tokens that the model itself matches could reach across whitespace.
    virtual bool splits_at_spaces() const = 0;
    // If it does: whether the text from `at` on may be read as one of its own. An added token may claim a whole run of
    // whitespace, so cuts fall where one starts.
    virtual bool can_slice(const Text& text, uint32_t at) const {
        if (text.at(at).code != ' ' && text.at(at).code != '\n') return false;
        return !unicode::has(text.before(at).code, unicode::kSpace | unicode::kControl);
    }
    // True if a word goes on past such a cut.
    virtual bool words_hold_spaces() const { return false; }
};

std::unique_ptr<Model> make_word_piece_model(const EngineSpec& spec, const Kernels& kernels);
std::unique_ptr<Model> make_character_model(const EngineSpec& spec);

}  // namespace tokembed
