// Tags without tokens. This is also the first door for tokenizers whose pieces are not ours: from a text to its plain
// text and its tags.
#pragma once

#include <string>
#include <vector>

#include "engine.hpp"
#include "text/tag_pairing.hpp"

namespace tokembed {

// Finds the tags that are written in a text, in turn, from `position` on.
class MarkupSearch {
public:
    MarkupSearch(const Engine& engine, const Text& text, uint32_t position, Pulse& pulse)
        : engine_(engine), text_(text), position_(position), pulse_(pulse) {}

    // Sets `start` and `markup`, unless the text has no more.
    bool next();

    uint32_t start = 0;
    Markup markup{};

private:
    const Engine& engine_;
    const Text text_;
    uint32_t position_;
    Pulse& pulse_;
};

struct PlainText {
    std::vector<std::u32string> texts;  // beside the source's
    std::vector<Edge> edges;
    std::vector<uint32_t> positions;  // beside `edges`: how many characters of its plain text come before each
    uint32_t spans = 0;
    std::vector<uint32_t> breaks;  // the source's, which then has one text and no markup

    // A stretch of the text of this number.
    struct Stretch {
        uint32_t text, start, end;
    };
    std::vector<Stretch> gaps;  // markup that left the text, as positions in the source

    // What is tokenized alone: each plain text, cut at its breaks, and at the joints of its tags where no whitespace
    // parts it already.
    std::vector<Stretch> parts() const;
};

PlainText remove_markup(const Engine& engine, const Source& source, const Options& options, Pulse& pulse);

}  // namespace tokembed
