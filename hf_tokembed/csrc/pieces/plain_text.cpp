#include "pieces/plain_text.hpp"

namespace tokembed {

bool MarkupSearch::next() {
    constexpr uint32_t kStep = 1 << 20;  // between two chances to stop the call
    while (position_ < text_.size) {
        const uint32_t stop = text_.boundary(std::min(text_.size, position_ + kStep));
        start = engine_.next_candidate(text_, position_, stop);
        pulse_.beat(start - std::exchange(position_, start) + 16);
        if (start == stop) continue;
        // As in the scanner, an added token hides any tag that it overlaps.
        const AddedMatch added = engine_.hiders.match(text_, 0, start, start, text_.size, false);
        const bool may_be_tag = !added.resume && text_.at(start).code == '<';
        const std::optional<Markup> found = may_be_tag ? engine_.tag_syntax.parse(text_, start) : std::nullopt;
        position_ = found ? found->end : added.resume ? added.resume : start + text_.at(start).width;
        if (!found) continue;
        markup = *found;
        return true;
    }
    return false;
}

std::vector<PlainText::Stretch> PlainText::parts() const {
    std::vector<Stretch> found;
    size_t edge = 0;
    for (uint32_t index = 0; index < texts.size(); ++index) {
        const std::u32string& text = texts[index];
        const auto is_space = [&](uint32_t at) { return at == text.size() || unicode::has(text[at], unicode::kSpace); };
        uint32_t start = 0;
        const auto add_until = [&](uint32_t end) {
            for (auto at = std::upper_bound(breaks.begin(), breaks.end(), start); at != breaks.end() && *at < end; ++at)
                found.push_back({index, std::exchange(start, *at), *at});
            found.push_back({index, std::exchange(start, end), end});
        };
        for (; edge < edges.size() && edges[edge].text == index; ++edge) {
            const uint32_t at = positions[edge];
            if (!edges[edge].joint || at == start || is_space(at - 1) || is_space(at)) continue;
            add_until(at);
        }
        add_until(static_cast<uint32_t>(text.size()));
    }
    return found;
}

PlainText remove_markup(const Engine& engine, const Source& source, const Options& options, Pulse& pulse) {
    PlainText plain;
    TagPairing pairing(engine.spec.tags, options.bad_tags);
    pairing.start(source);
    uint64_t kept = 0;
    for (uint32_t index = 0; index < source.count; ++index) {
        const Text& text = source.texts[index];
        std::u32string& out = plain.texts.emplace_back();
        out.reserve(text.size);
        uint32_t taken = 0;
        const auto keep_until = [&](uint32_t end) {
            for (kept += end - taken; taken < end; pulse.beat(1)) {
                const Char c = text.at(taken);
                out += c.code;
                taken += c.width;
            }
        };
        MarkupSearch search(engine, text, engine.finds_tags(source, options) ? 0 : text.size, pulse);
        while (search.next()) {
            keep_until(search.start);
            pairing.written(search.markup, index, search.start, kept);
            plain.positions.resize(pairing.edges.size(), static_cast<uint32_t>(out.size()));
            plain.gaps.push_back({index, search.start, search.markup.end});
            taken = search.markup.end;
        }
        keep_until(text.size);
    }
    if (!source.spans.empty()) {
        Ruler ruler(source.texts[0], false);
        for (const Edge& edge : pairing.edges) plain.positions.push_back(ruler.measure(edge.start));
    }
    for (const CharSpan& span : source.breaks) {
        if (span.start > (plain.breaks.empty() ? 0 : plain.breaks.back()) && span.start < int64_t{source.texts[0].size})
            plain.breaks.push_back(static_cast<uint32_t>(span.start));
    }
    pairing.end_of_source();
    plain.positions.resize(pairing.edges.size());
    plain.edges = std::move(pairing.edges);
    plain.spans = pairing.spans;
    return plain;
}

}  // namespace tokembed
