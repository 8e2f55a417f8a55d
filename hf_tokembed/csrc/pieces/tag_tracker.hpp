// Follows the scanner, and turns the tags of its sequence into tag tokens or into spans over the text's tokens.
#pragma once

#include "engine.hpp"
#include "pieces/coverage.hpp"
#include "text/tag_pairing.hpp"

namespace tokembed {

class TagTracker {
public:
    TagTracker(const Engine& engine, const Options& options, Splitter& splitter, Tokens& out)
        : tags_(engine.spec.tags),
          options_(options),
          splitter_(splitter),
          out_(out),
          pairing_(tags_, options.bad_tags) {}

    void start(const Source& source);
    void written(const Markup& markup, size_t text, uint32_t start, uint64_t plain);

    // Only pairs a tag that lies past the last token that is wanted.
    void skipped(const Markup& markup, size_t text, uint32_t start) { pairing_.written(markup, text, start, 0); }

    // Tags given as character spans cut the text at each of their ends if they are to be tokens, and else at joints.
    static constexpr uint32_t kNoEdge = 0xFFFFFFFF;
    uint32_t next_edge();
    void cut_edge();

    void end_of_source();
    // As that, for a source whose tokens were not all made.
    void check_closed() { pairing_.end_of_source(); }
    // Without tag tokens: finds the tokens under each tag of the text whose tokens start at `first`.
    void end_of_text(uint32_t first);
    // Completes the sequence whose tokens start at `first`.
    Sequence finish(uint32_t first) { return out_.finish(first, first_span_); }

private:
    bool has_edge() const { return next_ < pairing_.edges.size(); }
    const Edge& take_edge();
    Cut take_cut();

    const std::vector<Tag>& tags_;
    const Options& options_;
    Splitter& splitter_;
    Tokens& out_;
    TagPairing pairing_;
    Coverage coverage_;
    uint32_t first_span_ = 0;  // the sequence's first in `out_.spans`
    size_t next_ = 0;          // the first edge that has not been taken
    size_t next_joint_ = 0;    // without tag tokens: the first that has not been looked at for a joint
};

}  // namespace tokembed
