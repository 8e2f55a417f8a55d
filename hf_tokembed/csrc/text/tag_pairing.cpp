#include "text/tag_pairing.hpp"

#include <string_view>
#include <tuple>

#include "text/unicode.hpp"

namespace tokembed {
namespace {

// A letter or a digit of a script in which words that touch read as one.
bool needs_space(char32_t code) {
    return unicode::has(code, unicode::kWord) && !unicode::has(code, unicode::kSymbol | unicode::kUnspaced);
}

// Whether HTML shows the elements of this name apart. Names that annotators use too, such as address, are left out.
bool names_cell(std::string name) {
    for (char& c : name) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
    return std::string_view(" td th tr li dt dd p div h1 h2 h3 h4 h5 h6 ").find(" " + name + " ") != std::string::npos;
}

}  // namespace

void TagPairing::start(const Source& source) {
    source_ = source;
    for (size_t i = 0; open_count_ > 0 && i < openers_.size(); ++i) latest_[edges[openers_[i].edge].tag] = -1;
    open_count_ = spans = 0;
    meeting_ = {};
    openers_.clear();
    edges.clear();
    if (!source.spans.empty()) add_char_spans();
}

// Orders the spans as markup would: at one position inner tags close first, then outer ones open first.
void TagPairing::add_char_spans() {
    const Text& text = source_.texts[0];
    const int64_t length = Ruler(text, false).measure(text.size);
    std::vector<CharSpan> given(source_.spans.begin(), source_.spans.end());
    std::stable_sort(given.begin(), given.end(), [](const CharSpan& a, const CharSpan& b) {
        return a.start != b.start ? a.start < b.start : a.end > b.end;
    });
    for (const CharSpan& span : given) {
        check_span(span, tags_[span.label].name, length, source_.has_neighbours);
        const auto start = static_cast<uint32_t>(span.start), end = static_cast<uint32_t>(span.end);
        edges.push_back({Edge::Kind::opener, false, span.label, spans, 0, start, start});
        edges.push_back({Edge::Kind::closer, start == end, span.label, spans++, 0, end, end});
    }
    const auto order = [](const Edge& edge) {
        const bool early = !edge.opens() && !edge.empty;
        return std::make_tuple(edge.start, !early, early ? ~edge.span : edge.span, !edge.opens());
    };
    std::sort(edges.begin(), edges.end(), [&](const Edge& a, const Edge& b) { return order(a) < order(b); });
    Ruler ruler(text, false);
    for (Edge& edge : edges) edge.start = edge.end = ruler.locate(edge.start);
    for (Edge& edge : edges) note_joint(edge, edge.start);
}

// Only the last edge at a place has the text's next character after it.
void TagPairing::note_joint(Edge& edge, uint64_t plain) {
    if (meeting_.plain != plain || meeting_.text != edge.text) meeting_ = {plain, edge.text, edge.start};
    (edge.opens() ? meeting_.has_opener : meeting_.has_closer) = true;
    if (!meeting_.has_opener || !meeting_.has_closer) return;
    const Text& text = source_.texts[edge.text];
    edge.joint = edge.empty;
    if (edge.empty || meeting_.start == 0 || edge.end == text.size) return;
    const char32_t before = text.before(meeting_.start).code, after = text.at(edge.end).code;
    edge.joint = needs_space(before) && needs_space(after);
    const bool is_last = after != '<' && (&edge == &edges.back() || (&edge)[1].start != edge.start);
    if (edge.joint || !is_last || unicode::has(before, unicode::kSpace) || unicode::has(after, unicode::kSpace)) return;
    // Two cells are apart, whatever they hold.
    bool cells[2] = {false, false};
    for (auto at = static_cast<size_t>(&edge - edges.data()) + 1; at-- > 0;) {
        if (edges[at].text != edge.text || edges[at].start < meeting_.start) break;
        cells[edges[at].opens()] |= names_cell(tags_[edges[at].tag].name);
    }
    edge.joint = cells[0] && cells[1];
}

void TagPairing::written(const Markup& markup, size_t text, uint32_t start, uint64_t plain) {
    if (latest_.empty()) latest_.assign(tags_.size(), -1);
    int32_t& latest = latest_[markup.tag];
    Edge edge{Edge::Kind::opener, false, markup.tag, spans, static_cast<uint32_t>(text), start, markup.end};
    if (markup.opens) {
        openers_.push_back({edges.size(), latest, false, plain});
        note_joint(edges.emplace_back(edge), plain);
        latest = static_cast<int32_t>(spans++);
        ++open_count_;
        edge.start = markup.end;
    }
    if (!markup.closes) return;
    if (latest < 0) {
        edge.kind = Edge::Kind::stray_closer;
        if (bad_tags_ == BadTags::error) refuse(edge, "closes no open tag");
        if (bad_tags_ == BadTags::keep) edges.push_back(edge);
        return;
    }
    Opener& opener = openers_[static_cast<size_t>(latest)];
    edge.kind = Edge::Kind::closer;
    edge.span = static_cast<uint32_t>(latest);
    edge.empty = plain == opener.plain;
    note_joint(edges.emplace_back(edge), plain);
    opener.closed = true;
    latest = opener.below;
    --open_count_;
}

void TagPairing::end_of_source() {
    if (open_count_ == 0 || bad_tags_ == BadTags::keep) return;
    if (bad_tags_ == BadTags::error) {
        const auto is_open = [](const Opener& opener) { return !opener.closed; };
        refuse(edges[std::find_if(openers_.begin(), openers_.end(), is_open)->edge], "is never closed");
    }
    const auto past_the_end = static_cast<uint32_t>(source_.count);
    for (uint32_t span = spans; span-- > 0;) {
        if (openers_[span].closed) continue;
        edges.push_back({Edge::Kind::added_closer, false, edges[openers_[span].edge].tag, span, past_the_end, 0, 0});
    }
}

void TagPairing::refuse(const Edge& edge, const char* fault) const {
    std::string place = "position " + std::to_string(Ruler(source_.texts[edge.text], false).measure(edge.start));
    if (source_.split_into_words) place += " of word " + std::to_string(edge.text);
    throw InputError((edge.opens() ? "<" : "</") + tags_[edge.tag].name + "> at " + place + " " + fault +
                     ". Correct the text, or pass " + option("on_bad_tags", "repair") + " or " +
                     option("on_bad_tags", "keep") + ".");
}

}  // namespace tokembed
