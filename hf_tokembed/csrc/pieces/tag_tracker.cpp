#include "pieces/tag_tracker.hpp"

namespace tokembed {

void TagTracker::start(const Source& source) {
    first_span_ = static_cast<uint32_t>(out_.spans.size());
    next_ = next_joint_ = 0;
    pairing_.start(source);
}

void TagTracker::written(const Markup& markup, size_t text, uint32_t start, uint64_t plain) {
    pairing_.written(markup, text, start, plain);
    while (options_.tag_tokens && has_edge()) splitter_.cut(take_cut());
    while (!options_.tag_tokens && next_edge() != kNoEdge) cut_edge();
}

uint32_t TagTracker::next_edge() {
    const std::vector<Edge>& edges = pairing_.edges;
    while (!options_.tag_tokens && next_joint_ < edges.size() && !edges[next_joint_].joint) ++next_joint_;
    const size_t next = options_.tag_tokens ? next_ : next_joint_;
    return next < edges.size() ? edges[next].start : kNoEdge;
}

void TagTracker::cut_edge() {
    if (options_.tag_tokens) return splitter_.cut(take_cut());
    const uint32_t position = pairing_.edges[next_joint_++].start;
    splitter_.cut({0, position, position, Cut::Kind::joint, 0});
}

const Edge& TagTracker::take_edge() {
    const Edge& edge = pairing_.edges[next_++];
    if (edge.opens()) out_.spans.emplace_back().tag = edge.tag;
    return edge;
}

Cut TagTracker::take_cut() {
    const Edge& edge = take_edge();
    return {edge.id(tags_), edge.start, edge.end, cut_kind(edge), static_cast<int32_t>(first_span_ + edge.span)};
}

void TagTracker::end_of_source() {
    pairing_.end_of_source();
    while (options_.tag_tokens && has_edge()) out_.push(take_cut());
}

void TagTracker::end_of_text(uint32_t first) {
    if (options_.tag_tokens || !has_edge()) return;
    coverage_.start(first, out_.size());
    for (uint32_t i = first; i < out_.size(); ++i) coverage_.add(i, out_.places[i].start, out_.places[i].end);
    while (has_edge()) {
        const Edge& edge = take_edge();
        if (edge.kind == Edge::Kind::stray_closer) continue;
        TagSpan& span = out_.spans[first_span_ + edge.span];
        coverage_.place(edge, edge.opens() ? edge.end : edge.start, span);
    }
}

}  // namespace tokembed
