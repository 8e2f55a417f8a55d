// The first door for tokenizers whose pieces are not ours: from a text to its plain text and its tags.
#pragma once

#include <string>
#include <vector>

#include "engine.hpp"
#include "text/tag_pairing.hpp"

namespace tokembed {

struct PlainText {
    std::vector<std::u32string> texts;  // beside the source's
    std::vector<Edge> edges;
    std::vector<uint32_t> positions;  // beside `edges`: how many characters of its plain text come before each
    uint32_t spans = 0;

    // Markup that left the text, as positions in the source.
    struct Gap {
        uint32_t text, start, end;
    };
    std::vector<Gap> gaps;
};

PlainText remove_markup(const Engine& engine, const Source& source, const Options& options, Pulse& pulse);

}  // namespace tokembed
