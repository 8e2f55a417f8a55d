#include "pieces/tag_tracker.hpp"

#include <tuple>

namespace tokembed {

void TagTracker::start(const Source& source) {
    source_ = source;
    for (size_t i = 0; open_count_ > 0 && i < openers_.size(); ++i) latest_[out_.spans[i].tag] = -1;
    open_count_ = next_edge_ = 0;
    openers_.clear();
    edges_.clear();
    out_.spans.clear();
    if (source.spans && !source.spans->empty()) add_char_spans();
}

// Orders the spans as markup would: at one position inner tags close first, then outer ones open first.
void TagTracker::add_char_spans() {
    const Text& text = source_.texts[0];
    const int64_t length = Ruler(text, false).measure(text.size);
    std::vector<CharSpan> spans = *source_.spans;
    std::stable_sort(spans.begin(), spans.end(), [](const CharSpan& a, const CharSpan& b) {
        return a.start != b.start ? a.start < b.start : a.end > b.end;
    });
    for (const CharSpan& span : spans) {
        if (span.start < 0 || span.end < span.start || span.end > length) {
            throw InputError("the span (" + std::to_string(span.start) + ", " + std::to_string(span.end) + ", " +
                             tags_[span.tag].name + ") does not lie in its text. Give 0 <= start <= end <= " +
                             std::to_string(length) + ", counting characters.");
        }
        const auto index = static_cast<uint32_t>(out_.spans.size());
        out_.spans.emplace_back().tag = span.tag;
        edges_.push_back({static_cast<uint32_t>(span.start), index, true, false});
        edges_.push_back({static_cast<uint32_t>(span.end), index, false, span.start == span.end});
    }
    const auto order = [](const Edge& edge) {
        const bool early = !edge.opens && !edge.empty;
        return std::make_tuple(edge.position, !early, early ? ~edge.span : edge.span, !edge.opens);
    };
    std::sort(edges_.begin(), edges_.end(), [&](const Edge& a, const Edge& b) { return order(a) < order(b); });
    Ruler ruler(text, false);
    for (Edge& edge : edges_) edge.position = ruler.locate(edge.position);
}

void TagTracker::cut_edge() {
    const Edge& edge = edges_[next_edge_++];
    const Tag& tag = tags_[out_.spans[edge.span].tag];
    splitter_.cut({edge.opens ? tag.opener : tag.closer, edge.position, edge.position,
                   edge.opens ? Cut::Kind::opener : Cut::Kind::closer, static_cast<int32_t>(edge.span)});
}

void TagTracker::written(const Markup& markup, size_t text, uint32_t start, uint64_t plain) {
    if (latest_.empty()) latest_.assign(tags_.size(), -1);
    const Tag& tag = tags_[markup.tag];
    int32_t& latest = latest_[markup.tag];
    if (markup.opens) {
        openers_.push_back({latest, false, text, start, plain});
        latest = static_cast<int32_t>(out_.spans.size());
        out_.spans.emplace_back().tag = markup.tag;
        ++open_count_;
        if (options_.tag_tokens) {
            splitter_.cut({tag.opener, start, markup.end, Cut::Kind::opener, latest});
        } else {
            edges_.push_back({markup.end, static_cast<uint32_t>(latest), true, false});
        }
        start = markup.end;
    }
    if (!markup.closes) return;
    if (latest < 0) {
        if (options_.bad_tags == BadTags::error) refuse("</" + tag.name + ">", text, start, "closes no open tag");
        if (options_.bad_tags == BadTags::keep && options_.tag_tokens) {
            splitter_.cut({tag.closer, start, markup.end, Cut::Kind::stray_closer, 0});
        }
        return;
    }
    Opener& opener = openers_[static_cast<size_t>(latest)];
    if (options_.tag_tokens) {
        splitter_.cut({tag.closer, start, markup.end, Cut::Kind::closer, latest});
    } else {
        edges_.push_back({start, static_cast<uint32_t>(latest), false, plain == opener.plain});
    }
    opener.closed = true;
    latest = opener.below;
    --open_count_;
}

void TagTracker::end_of_source() {
    if (open_count_ == 0) return;
    if (options_.bad_tags == BadTags::error) {
        size_t i = 0;
        while (openers_[i].closed) ++i;
        refuse("<" + tags_[out_.spans[i].tag].name + ">", openers_[i].text, openers_[i].position, "is never closed");
    }
    if (options_.bad_tags != BadTags::repair || !options_.tag_tokens) return;
    for (size_t i = openers_.size(); i-- > 0;) {
        if (!openers_[i].closed)
            out_.push({tags_[out_.spans[i].tag].closer, 0, 0, Cut::Kind::closer, static_cast<int32_t>(i)});
    }
}

void TagTracker::end_of_text(uint32_t first) {
    if (options_.tag_tokens) return;
    uint32_t begin = first, end = first;
    for (const Edge& edge : edges_) {
        TagSpan& span = out_.spans[edge.span];
        if (edge.opens) {
            while (begin < out_.size() && out_.places[begin].end <= edge.position) ++begin;
            span.begin = begin;
        } else {
            while (end < out_.size() && out_.places[end].start < edge.position) ++end;
            span.end = edge.empty ? span.begin : std::max(span.begin, end);
        }
    }
    edges_.clear();
}

void TagTracker::finish() {
    for (TagSpan& span : out_.spans) {
        span.begin = std::min(span.begin, out_.size());
        span.end = std::min(span.end, out_.size());
    }
}

void TagTracker::refuse(const std::string& markup, size_t text, uint32_t position, const char* fault) const {
    std::string place = "position " + std::to_string(Ruler(source_.texts[text], false).measure(position));
    if (source_.split_into_words) place += " of word " + std::to_string(text);
    throw InputError(markup + " at " + place + " " + fault +
                     ". Correct the text, or pass on_bad_tags=\"repair\" or \"keep\".");
}

}  // namespace tokembed
