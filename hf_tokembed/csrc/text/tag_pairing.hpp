// Pairs up the tags of one sequence, written or given as character spans, into a list of edges.
#pragma once

#include <vector>

#include "inputs.hpp"
#include "spec.hpp"
#include "text/tag_syntax.hpp"

namespace tokembed {

// One end of a tag.
struct Edge {
    // A stray closer is one that "keep" lets stand, and an added closer one that "repair" puts after all the text.
    enum class Kind : uint8_t { opener, closer, stray_closer, added_closer };
    Kind kind;
    bool empty;  // a closer with no text since its opener
    uint32_t tag;
    uint32_t span;        // spans are numbered in the order of their openers
    uint32_t text;        // which of the source's texts it is in
    uint32_t start, end;  // the positions of its markup, which are equal if it has none
    // No token reaches across: an empty tag ends here, or a closer and an opener are all that parts two words, as in
    // 12</td><td>34. Tags that merely touch, as Chinese entities do, leave the text's tokens as they are.
    bool joint = false;

    bool opens() const { return kind == Kind::opener; }
    int32_t id(const std::vector<Tag>& tags) const { return opens() ? tags[tag].opener : tags[tag].closer; }
};

class TagPairing {
public:
    TagPairing(const std::vector<Tag>& tags, BadTags bad_tags) : tags_(tags), bad_tags_(bad_tags) {}

    // Gives the source's character spans their edges.
    void start(const Source& source);
    // A tag written in the source's text number `text`, at `start`. `plain` counts the units of other text so far.
    void written(const Markup& markup, size_t text, uint32_t start, uint64_t plain);
    // Deals with openers that are still open.
    void end_of_source();

    std::vector<Edge> edges;  // in the order of the text
    uint32_t spans = 0;

private:
    struct Opener {
        size_t edge;
        int32_t below;  // the span of the same name that was open before it, or -1
        bool closed;
        uint64_t plain;
    };

    void add_char_spans();
    void note_joint(Edge& edge, uint64_t plain);
    [[noreturn]] void refuse(const Edge& edge, const char* fault) const;

    const std::vector<Tag>& tags_;
    const BadTags bad_tags_;
    Source source_;
    std::vector<Opener> openers_;  // by span, for written tags
    std::vector<int32_t> latest_;  // by tag: its innermost open span, or -1
    size_t open_count_ = 0;
    // The latest edges that have no plain text between them.
    struct Meeting {
        uint64_t plain = ~uint64_t{0};
        uint32_t text = 0, start = 0;  // of the first
        bool has_opener = false, has_closer = false;
    } meeting_;
};

}  // namespace tokembed
