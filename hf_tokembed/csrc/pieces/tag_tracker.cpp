#include "pieces/tag_tracker.hpp"

namespace tokembed {

void TagTracker::start(const Source& source) {
    first_span_ = static_cast<uint32_t>(out_.spans.size());
    next_ = 0;
    pairing_.start(source);
}

void TagTracker::written(const Markup& markup, size_t text, uint32_t start, uint64_t plain) {
    pairing_.written(markup, text, start, plain);
    while (options_.tag_tokens && has_edge()) cut_edge();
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
        const bool follows_closer = opens_right_after_closer(pairing_.edges, next_);
        const Edge& edge = take_edge();
        if (edge.kind == Edge::Kind::stray_closer) continue;
        TagSpan& span = out_.spans[first_span_ + edge.span];
        coverage_.place(edge, edge.opens() ? edge.end : edge.start, span);
        if (!follows_closer || span.begin == out_.size()) continue;
        out_.joins_words |= coverage_.is_inside_token(edge.start) ||
                            (span.begin > first && out_.places[span.begin - 1].word == out_.places[span.begin].word);
    }
}

}  // namespace tokembed
