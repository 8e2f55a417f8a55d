#include "pieces/library_tokens.hpp"

#include <tuple>

#include "pieces/coverage.hpp"

namespace tokembed {
namespace {

// A token of the library's, or a tag's edge, with its offsets in the source.
struct Piece {
    uint32_t start = 0, end = 0;
    Ink ink{};
};

struct Stop {
    uint32_t edge;
    uint32_t before;  // the library's token that the edge goes before
    Piece piece;
};

class Placer {
public:
    Placer(const Engine& engine, const Source& source, const LibraryText& text, const Options& options, Tokens& out)
        : engine_(engine),
          source_(source),
          text_(text),
          edges_(text.plain.edges),
          options_(options),
          out_(out),
          size_(static_cast<uint32_t>(text.ids.size())),
          spans_(text.plain.spans, TagSpan{size_, size_, 0}) {
        if (out.aligned) pieces_.resize(size_);
    }

    void run() {
        uint32_t first = 0;
        for (uint32_t index = 0; index < source_.count; ++index) {
            uint32_t last = index + 1 == source_.count ? size_ : first;
            while (last < size_ && text_.places[last].word <= static_cast<int64_t>(index)) ++last;
            read_text(index, std::exchange(first, last), last);
        }
        while (stops_.size() < edges_.size()) stops_.push_back({static_cast<uint32_t>(stops_.size()), size_, {}});
        if (!options_.tag_tokens) return write_with_spans();
        engine_.spec.tags_are_added && !source_.has_spans ? find_tag_tokens() : untangle();
        write_with_tag_tokens();
    }

private:
    // Places the edges of one of the source's texts among its tokens, [first, last).
    void read_text(uint32_t index, uint32_t first, uint32_t last) {
        const std::u32string& plain = text_.plain.texts[index];
        const auto is_space = [&](uint32_t at) { return unicode::has(plain[at], unicode::kSpace); };
        if (out_.aligned) measure(index);
        coverage_.start(first, last);
        uint32_t previous_ink = 0;
        for (uint32_t i = first; i < last; ++i) {
            const uint32_t end = std::min(text_.places[i].end, static_cast<uint32_t>(plain.size()));
            const uint32_t start = std::min(text_.places[i].start, end);
            uint32_t ink = start;
            // Trimming the space that the library put in after an added token also takes the first character.
            if (engine_.spec.keep_first_space && i > first && ink > text_.places[i - 1].end && !is_space(ink - 1))
                --ink;
            while (ink < end && is_space(ink)) ++ink;
            if (ink < end) coverage_.add(i, ink, end);
            if (!out_.aligned) continue;
            // Some tokenizers take a whole text for one word, so a word also starts after whitespace.
            const bool starts_word =
                i == first || text_.places[i].word != text_.places[i - 1].word ||
                (!source_.split_into_words && ink > previous_ink && is_space(ink - 1) && !pieces_[i - 1].ink.blank);
            pieces_[i] = {starts_[start], start < end ? ends_[end - 1] : starts_[start],
                          Ink{starts_[ink], ink == end, starts_word}};
            previous_ink = ink;
        }

        Ruler ruler(source_.texts[index], options_.byte_offsets);
        for (auto i = static_cast<uint32_t>(stops_.size()); i < edges_.size() && edges_[i].text == index; ++i) {
            const Edge& edge = edges_[i];
            const uint32_t position = text_.plain.positions[i];
            TagSpan stray{first, first, 0};
            TagSpan& span = edge.kind == Edge::Kind::stray_closer ? stray : spans_[edge.span];
            span.tag = edge.tag;
            coverage_.place(edge, position, span);
            Stop& stop = stops_.emplace_back(Stop{i, edge.opens() ? span.begin : span.end, {}});
            if (out_.aligned) stop.piece = {ruler.measure(edge.start), ruler.measure(edge.end)};
            if (!opens_right_after_closer(edges_, i) || position == 0 || position == plain.size()) continue;
            out_.joins_words |=
                coverage_.is_inside_token(position) ||
                (unicode::has(plain[position - 1], unicode::kWord) && unicode::has(plain[position], unicode::kWord));
        }
    }

    // Finds where in the source each character of the plain text starts and ends.
    void measure(uint32_t index) {
        const Text& text = source_.texts[index];
        const std::vector<PlainText::Gap>& gaps = text_.plain.gaps;
        Ruler ruler(text, options_.byte_offsets);
        starts_.clear();
        ends_.clear();
        for (uint32_t at = 0;;) {
            while (next_gap_ < gaps.size() && gaps[next_gap_].text == index && gaps[next_gap_].start == at) {
                at = gaps[next_gap_++].end;
            }
            starts_.push_back(ruler.measure(at));
            if (at == text.size) return;
            ends_.push_back(ruler.measure(at += text.at(at).width));
        }
    }

    // A token that two tags share puts their edges out of order. They are then made to nest wherever they can.
    void untangle() {
        const auto earlier = [](const Stop& a, const Stop& b) { return a.before < b.before; };
        if (std::is_sorted(stops_.begin(), stops_.end(), earlier)) return;
        const auto order = [&](const Stop& stop) {
            const Edge& edge = edges_[stop.edge];
            if (edge.kind == Edge::Kind::stray_closer) return std::make_tuple(stop.before, 1, stop.edge, 0u, false);
            const TagSpan& span = spans_[edge.span];
            if (edge.opens() || span.begin == span.end) {
                return std::make_tuple(stop.before, 2, ~span.end, edge.span, !edge.opens());
            }
            return std::make_tuple(stop.before, 0, ~span.begin, ~edge.span, false);
        };
        std::sort(stops_.begin(), stops_.end(), [&](const Stop& a, const Stop& b) { return order(a) < order(b); });
    }

    // Where the library has made tokens of the tags itself, each edge takes the place of its own.
    void find_tag_tokens() {
        replaces_tags_ = true;
        uint32_t token = 0;
        for (Stop& stop : stops_) {
            while (token < size_ && text_.ids[token] != edges_[stop.edge].id(engine_.spec.tags)) ++token;
            stop.before = token;
            token += token < size_;
        }
    }

    void write_with_spans() {
        const uint32_t first = out_.size();
        for (uint32_t i = 0; i < size_; ++i) write_token(i);
        for (const TagSpan& span : spans_) out_.spans.push_back({first + span.begin, first + span.end, span.tag});
    }

    void write_with_tag_tokens() {
        std::vector<int32_t> links(spans_.size());
        uint32_t next = 0;
        for (const Stop& stop : stops_) {
            while (next < stop.before) write_token(next++);
            const Edge& edge = edges_[stop.edge];
            if (edge.opens()) {
                links[edge.span] = static_cast<int32_t>(out_.spans.size());
                out_.spans.emplace_back().tag = edge.tag;
            }
            const int32_t link = edge.kind == Edge::Kind::stray_closer ? 0 : links[edge.span];
            out_.push({edge.id(engine_.spec.tags), stop.piece.start, stop.piece.end, cut_kind(edge), link});
            if (out_.aligned) out_.inks.push({});
            next += replaces_tags_ && next < size_;
        }
        while (next < size_) write_token(next++);
    }

    void write_token(uint32_t i) {
        out_.ids.push(text_.ids[i]);
        if (!out_.aligned) return;
        int32_t surface = kNoSurface;
        if (!text_.surfaces.empty()) {
            surface = out_.add_surface(text_.surfaces[i]);
            const std::vector<uint32_t> codes = code_points(Text::of_utf8(text_.surfaces[i]));
            const auto spaces = std::find_if_not(codes.begin(), codes.end(), is_trimmed) - codes.begin();
            // The library has trimmed the space that it would have left to the first token of a window.
            const bool was_trimmed = engine_.spec.keep_first_space && spaces == 1 && i > 0 && text_.places[i].start > 0;
            Surface& added = out_.surfaces.back();
            added.first_space = was_trimmed && pieces_[i].start > 0;
            added.lone_space = added.first_space && codes.size() == 1;
        }
        out_.places.push({pieces_[i].start, pieces_[i].end, text_.places[i].word, surface});
        out_.inks.push(pieces_[i].ink);
    }

    const Engine& engine_;
    const Source& source_;
    const LibraryText& text_;
    const std::vector<Edge>& edges_;
    const Options& options_;
    Tokens& out_;
    const uint32_t size_;

    std::vector<TagSpan> spans_;  // over the library's tokens
    std::vector<Piece> pieces_;   // beside those, if aligned
    std::vector<Stop> stops_;
    bool replaces_tags_ = false;

    Coverage coverage_;
    std::vector<uint32_t> starts_, ends_;
    size_t next_gap_ = 0;
};

}  // namespace

Sequence add_library_tokens(const Engine& engine, const Source& source, const LibraryText& text, const Options& options,
                            Tokens& out) {
    const uint32_t first = out.size();
    const auto first_span = static_cast<uint32_t>(out.spans.size());
    check_text_size(text.ids.size(), kNoRow);
    if (text.plain.edges.empty() && !out.aligned) {
        out.ids.append(text.ids.data(), text.ids.size());
    } else {
        Placer(engine, source, text, options, out).run();
    }
    return out.finish(first, first_span);
}

}  // namespace tokembed
