// Cuts a sequence into windows, keeping its tags.
#pragma once

#include <atomic>
#include <vector>

#include "parallel.hpp"
#include "pieces/tokens.hpp"
#include "spec.hpp"

namespace tokembed {

// The tokens [begin, end) of one side, with the tags that the cut calls for.
struct Window {
    Sequence sequence;
    uint32_t begin, end;
    uint32_t separators = 0, later_separators = 0;  // in its text before it, and after it
    bool overflows = false;                         // it is not its text's first window
    // Its entries in `Side::extras`: the ids of `reopened` openers, then of `closed` closers,
    // or else `spans` triples of (begin, end, opener) counted from the window's start.
    uint32_t extras = 0;
    uint32_t reopened = 0, closed = 0, spans = 0;

    uint32_t size() const { return reopened + (end - begin) + closed; }
};

// The first sequences of some samples, or all their later ones.
struct Side {
    Tokens tokens;
    Buffer<Window> windows;
    Buffer<int32_t> extras;
};

struct Range {
    uint32_t begin, end;
};

// What one call has used of its limits.
struct Quota {
    std::atomic<uint64_t> extra_windows{0};
    std::atomic<uint64_t> window_tags{0};

    void take_windows(uint64_t count);
    void take_tags(uint64_t count);
};

// Appends the windows of one of the side's sequences, each of at most `room` tokens.
// The first is the one that truncation keeps; the rest follow only with `options.overflow`.
// Each of `targets`, which are ranges of the side's tokens, then lies whole in a window if it fits in one.
void cut_windows(Side& side, const Sequence& sequence, uint64_t room, std::vector<Range> targets,
                 const std::vector<Tag>& tags, const Options& options, Quota& quota, Pulse& pulse);

}  // namespace tokembed
