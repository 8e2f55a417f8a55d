#include "pieces/plain_text.hpp"

namespace tokembed {
namespace {

std::optional<Markup> as_markup(const Engine& engine, const AddedMatch& found) {
    const std::vector<Tag>& tags = engine.spec.tags;
    for (uint32_t i = 0; found.token && engine.is_tag(found.token->id) && i < tags.size(); ++i) {
        const bool opens = tags[i].opener == found.token->id;
        if (opens || tags[i].closer == found.token->id) return Markup{i, found.end, opens, !opens};
    }
    return std::nullopt;
}

}  // namespace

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
        uint32_t at = engine.finds_tags(source, options) ? 0 : text.size;
        while (at < text.size && (at = engine.next_candidate(text, at, text.size)) < text.size) {
            // As in the scanner, an added token hides any tag that it overlaps.
            const AddedMatch added = engine.added.match(text, 0, at, at, text.size, false);
            std::optional<Markup> markup = as_markup(engine, added);
            if (!added.resume && !engine.spec.tags_are_added && text.at(at).code == '<') {
                markup = engine.tag_syntax.parse(text, at);
            }
            if (!markup) {
                at = added.resume ? added.resume : at + text.at(at).width;
                continue;
            }
            keep_until(at);
            pairing.written(*markup, index, at, kept);
            plain.positions.resize(pairing.edges.size(), static_cast<uint32_t>(out.size()));
            if (!engine.spec.tags_are_added) {
                plain.gaps.push_back({index, at, markup->end});
                taken = markup->end;
            }
            at = markup->end;
        }
        keep_until(text.size);
    }
    if (!source.spans.empty()) {
        Ruler ruler(source.texts[0], false);
        for (const Edge& edge : pairing.edges) plain.positions.push_back(ruler.measure(edge.start));
    }
    pairing.end_of_source();
    plain.positions.resize(pairing.edges.size());
    plain.edges = std::move(pairing.edges);
    plain.spans = pairing.spans;
    return plain;
}

}  // namespace tokembed
