// The second door: puts a text's tags back among the tokens that were made of its plain text.
#pragma once

#include <string>
#include <vector>

#include "pieces/plain_text.hpp"

namespace tokembed {

// One sequence. None of what the library gives is trusted.
struct LibraryText {
    PlainText plain;
    std::vector<int32_t> ids;
    // Beside `ids`, untrimmed, in characters of the plain text. Needed if there are edges, or the tokens are aligned.
    std::vector<Place> places;
    std::vector<std::string> surfaces;  // those that the places name
};

// Appends to `out` what a Scanner would, but for one rule: a tag splits no token, and covers all that it overlaps.
Sequence add_library_tokens(const Engine& engine, const Source& source, const LibraryText& text, const Options& options,
                            Tokens& out);

}  // namespace tokembed
