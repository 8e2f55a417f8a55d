// A chat template's output without its marks, and where they stood. tokenization/chats/marks.py writes the marks.
#pragma once

#include <tuple>

#include "any_of.hpp"

namespace tokembed::python {

constexpr size_t kNoMessage = 9'999'999;

// A stretch of the text that belongs to one message.
struct Part {
    Position start, end;
    size_t message;
};

struct Pass : Part {
    size_t depth;
};

struct Trace {
    // A mark that the template damaged is an error.
    Trace(const nb::str& marked, const nb::str& secret);

    // The last piece that shares a character with the range, or lies inside it.
    std::optional<Part> piece_under(Position start, Position end) const;

    // With `texts[message]` in the place of each piece. No piece may be empty, and there may be no tags.
    Trace filled(const nb::list& texts) const;

    nb::str text;
    std::vector<Part> pieces;  // in order, and apart. One of which the template kept only one end is empty.
    std::vector<Pass> passes;  // in the order of their starts
    std::vector<Range> generated;
    std::vector<std::tuple<Position, bool, size_t>> tag_edges;  // position, whether it opens, and the tag's number
    std::vector<Position> breaks;
};

// The first of `parts`, which are in order, that starts at `position` or later.
inline auto first_from(const std::vector<Part>& parts, Position position) {
    return std::partition_point(parts.begin(), parts.end(), [&](const Part& part) { return part.start < position; });
}

// In order, and apart. A turn that holds another message, such as a system message, is cut in two around it.
std::vector<Part> find_turns(const Trace& trace, const std::vector<int>& roles, const nb::str& user_header);

void bind_traces(nb::module_& module);

}  // namespace tokembed::python
