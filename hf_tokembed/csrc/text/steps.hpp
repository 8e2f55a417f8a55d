// A normaliser made of the reference's steps, as BPE and Unigram pipelines have them. It gives plain UTF-8.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "buffer.hpp"
#include "parallel.hpp"
#include "text/kernels.hpp"
#include "text/rewriter.hpp"
#include "text/text.hpp"

namespace tokembed {

// SentencePiece's sign for a space.
constexpr char32_t kSpaceSign = 0x2581;
constexpr std::string_view kSpaceSignBytes = "\xE2\x96\x81";

// A step that replaces the matches of a pattern with `content`.
struct Edit {
    enum class Pattern {
        literal,
        space_runs,    // of two or more
        blank_runs,    // two or more of any whitespace, or a tab, CR or LF
        last_spaces,   // those that end the text
        first_blanks,  // any whitespace that starts it
        last_blanks,   // or ends it
        start,         // of a text that is not empty
    } pattern;
    std::string literal, content;
};

using NormalizerStep = std::variant<CharacterStep, Edit>;

// Normalised text. If it is `aligned`, each byte has the position of its source character.
struct Utf8 {
    // Room before the text, for a space to be put in and for kernels that look back.
    static constexpr uint32_t kLead = 16;

    bool aligned = false;
    bool has_wide_spaces = false;  // it may hold the space sign, or whitespace beyond ASCII
    Buffer<uint8_t> bytes;
    Buffer<uint32_t> origins;

    void clear();
    void append(char32_t code, uint32_t origin);
    Text text() const { return {bytes.data() + kLead, static_cast<uint32_t>(bytes.size()) - kLead, Encoding::utf8}; }
};

class Steps {
public:
    struct Scratch {
        Rewriter rewriter;
        Utf8 spare;
    };

    Steps(const std::vector<NormalizerStep>& steps, const Kernels& kernels);

    // Replaces `out` with the normal form of text[start, end), which `continues` an earlier part if it was cut there.
    void normalize(const Text& text, uint32_t start, uint32_t end, bool continues, Utf8& out, Scratch& scratch,
                   Pulse& pulse) const;

    // The one character that `code` becomes if no step looks beyond it and its like, or else zero.
    char32_t inert_form(char32_t code) const;
    // True if a text may be cut before a space that lies between two inert characters.
    // Only SentencePiece takes the sign for a space.
    bool cuts_before_spaces(bool may_become_sign) const;
    // True if the second part may then be read as a text of its own.
    bool ignores_start() const;

private:
    // Neighbouring character steps, with their joint result for each character that stands alone.
    struct Lookup {
        explicit Lookup(std::vector<CharacterStep> joined);

        std::vector<CharacterStep> steps;
        std::vector<uint32_t> entries;  // below U+10000: up to three bytes, then their count and two flags
        AsciiSet changed;               // those that copying, and lowering if `lowers`, would get wrong
        bool lowers = false;
    };

    template <Encoding E, bool Aligned>
    void look_up(const Lookup& lookup, Text text, uint32_t position, uint32_t end, Utf8& out, Rewriter& rewriter,
                 Pulse& pulse) const;
    void run(const Lookup& lookup, const Text& text, uint32_t start, uint32_t end, Utf8& out, Rewriter& rewriter,
             Pulse& pulse) const;

    const Kernels& kernels_;
    std::vector<std::variant<Lookup, Edit>> passes_;  // the first is a Lookup, which also transcodes
};

}  // namespace tokembed
