// Shares the tokens that `max_length` leaves among a sample's texts.
#pragma once

#include <vector>

#include "pieces/tokens.hpp"
#include "spec.hpp"

namespace tokembed {

// One text of a sample, on its way into rows.
struct Share {
    bool has_tags;  // that a Scanner cannot read
    Sequence sequence;
    uint64_t room;                   // the tokens that a window may have for it
    uint32_t first_window, windows;  // on its side
    uint32_t window;                 // the one of those that the next row takes
};

// Sets each text's `room`. For one text or two, it does so as the reference does.
void share_tokens(std::vector<Share>& texts, uint64_t budget, const Options& options);

}  // namespace tokembed
