// Pairs up the tags of one sequence, and turns them into tag tokens or into spans over the text's tokens.
#pragma once

#include <vector>

#include "engine.hpp"
#include "inputs.hpp"

namespace tokembed {

class TagTracker {
public:
    TagTracker(const Engine& engine, const Options& options, Splitter& splitter, Tokens& out)
        : tags_(engine.spec.tags), options_(options), splitter_(splitter), out_(out) {}

    void start(const Source& source);

    // Tags written in the source's text number `text`, at `start`. `plain` counts the units of other text so far.
    void written(const Markup& markup, size_t text, uint32_t start, uint64_t plain);

    // Tags given as character spans cut the text at each of their ends, if they are to be tokens.
    static constexpr uint32_t kNoEdge = 0xFFFFFFFF;
    uint32_t next_edge() const {
        return options_.tag_tokens && next_edge_ < edges_.size() ? edges_[next_edge_].position : kNoEdge;
    }
    void cut_edge();

    // Deals with openers that are still open at the end of the whole sequence.
    void end_of_source();
    // Without tag tokens: finds the tokens under each tag of the text whose tokens start at `first`.
    void end_of_text(uint32_t first);
    // Moves the ends of spans that were never reached, or never closed, to the end of the tokens.
    void finish();

private:
    struct Opener {
        int32_t below;  // the span of the same name that was open before it, or -1
        bool closed;
        size_t text;
        uint32_t position;
        uint64_t plain;
    };
    struct Edge {
        uint32_t position;
        uint32_t span;
        bool opens;
        bool empty;  // a closer with no text since its opener
    };

    void add_char_spans();
    [[noreturn]] void refuse(const std::string& markup, size_t text, uint32_t position, const char* fault) const;

    const std::vector<Tag>& tags_;
    const Options& options_;
    Splitter& splitter_;
    Tokens& out_;
    Source source_;
    std::vector<Opener> openers_;  // beside `out_.spans`, for written tags
    std::vector<int32_t> latest_;  // by tag: its innermost open span, or -1
    size_t open_count_ = 0;
    std::vector<Edge> edges_;  // ascending
    size_t next_edge_ = 0;
};

}  // namespace tokembed
