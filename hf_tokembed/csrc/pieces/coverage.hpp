// Finds the tokens that a stretch of text overlaps.
#pragma once

#include <algorithm>
#include <vector>

#include "pieces/tokens.hpp"
#include "text/tag_pairing.hpp"

namespace tokembed {

class Coverage {
public:
    // Starts on the tokens [first, last). Only those that are then added can overlap anything.
    void start(uint32_t first, uint32_t last) {
        first_ = first;
        last_ = last;
        extents_.clear();
    }

    // Normalising can reorder characters, so extents are made to ascend.
    void add(uint32_t token, uint32_t start, uint32_t end) {
        const Extent before = extents_.empty() ? Extent{} : extents_.back();
        extents_.push_back({token, std::max(start, before.start), std::max(end, before.end)});
    }

    // Where the tokens under a span begin, if it starts at `position`.
    uint32_t begin(uint32_t position) const {
        const auto found = first_after(position);
        return found == extents_.end() ? last_ : found->token;
    }

    // Where they end, if it ends at `position`.
    uint32_t end(uint32_t position) const {
        const auto found =
            std::partition_point(extents_.begin(), extents_.end(), [&](const Extent& e) { return e.start < position; });
        return found == extents_.begin() ? first_ : found[-1].token + 1;
    }

    // Sets the end of `span` that a written opener or closer at `position` stands for.
    void place(const Edge& edge, uint32_t position, TagSpan& span) const {
        if (edge.opens()) {
            span.begin = begin(position);
        } else {
            span.end = edge.empty ? span.begin : std::max(span.begin, end(position));
        }
    }

private:
    struct Extent {
        uint32_t token = 0, start = 0, end = 0;
    };

    std::vector<Extent>::const_iterator first_after(uint32_t position) const {
        return std::partition_point(extents_.begin(), extents_.end(),
                                    [&](const Extent& e) { return e.end <= position; });
    }

    uint32_t first_ = 0, last_ = 0;
    std::vector<Extent> extents_;
};

}  // namespace tokembed
