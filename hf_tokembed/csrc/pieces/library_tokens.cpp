#include "pieces/library_tokens.hpp"

#include <tuple>

#include "pieces/coverage.hpp"

namespace tokembed {
namespace {

// A token of the library's, or a tag's edge, with its offsets in the source.
struct Piece {
    uint32_t start = 0, end = 0;
    int32_t surface = kNoSurface;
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
        if (out.aligned && engine.spec.trim_offsets) parts_ = text.plain.parts();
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
        untangle();
        write_with_tag_tokens();
    }

private:
    // Places the edges of one of the source's texts among its tokens, [first, last).
    void read_text(uint32_t index, uint32_t first, uint32_t last) {
        const std::u32string& plain = text_.plain.texts[index];
        const auto is_space = [&](uint32_t at) { return unicode::has(plain[at], unicode::kSpace); };
        if (out_.aligned) measure(index, first, last);
        coverage_.start(first, last);
        for (uint32_t i = first; i < last; ++i) {
            uint32_t end = std::min(text_.places[i].end, static_cast<uint32_t>(plain.size()));
            uint32_t start = std::min(text_.places[i].start, end);
            if (out_.aligned) pieces_[i] = piece_of(i, index, start, end);
            while (start < end && is_space(start)) ++start;
            if (start < end) coverage_.add(i, start, end);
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
        }
    }

    Piece piece_of(uint32_t token, uint32_t index, uint32_t start, uint32_t end) {
        const auto surface = static_cast<size_t>(text_.places[token].surface);
        Place place{start, end, 0,
                    surface < text_.surfaces.size() ? out_.add_surface(text_.surfaces[surface]) : kNoSurface};
        if (engine_.spec.trim_offsets) {
            while (part_ + 1 < parts_.size() &&
                   std::pair(parts_[part_ + 1].text, parts_[part_ + 1].start) <= std::pair(index, start))
                ++part_;
            const std::u32string& plain = text_.plain.texts[index];
            engine_.trimmer.trim({plain.data(), static_cast<uint32_t>(plain.size()), Encoding::ucs4},
                                 parts_[part_].start, &text_.ids[token], &place, 1, options_.byte_offsets, out_);
        }
        return {starts_[place.start], place.start < place.end ? ends_[place.end - 1] : starts_[place.start],
                place.surface};
    }

    // Finds where in the source each character of the plain text starts and ends, as far as the tokens [first, last)
    // go.
    void measure(uint32_t index, uint32_t first, uint32_t last) {
        uint32_t reach = 0;
        for (uint32_t i = first; i < last; ++i) reach = std::max(reach, text_.places[i].end);
        const Text& text = source_.texts[index];
        const std::vector<PlainText::Stretch>& gaps = text_.plain.gaps;
        Ruler ruler(text, options_.byte_offsets);
        starts_.clear();
        ends_.clear();
        while (next_gap_ < gaps.size() && gaps[next_gap_].text < index) ++next_gap_;
        for (uint32_t at = 0;;) {
            while (next_gap_ < gaps.size() && gaps[next_gap_].text == index && gaps[next_gap_].start == at) {
                at = gaps[next_gap_++].end;
            }
            starts_.push_back(ruler.measure(at));
            if (at == text.size || starts_.size() > reach) return;
            ends_.push_back(ruler.measure(at += text.at(at).width));
        }
    }

    // A token that two tags share puts their edges out of order. From there on they are made to nest wherever they can.
    // No edge's place depends on tokens far after it, since truncation may leave those unread.
    void untangle() {
        uint32_t latest = 0, tangle = TagSpan::kUnset;
        for (const Stop& stop : stops_) {
            if (stop.before < latest) tangle = std::min(tangle, stop.before);
            latest = std::max(latest, stop.before);
        }
        if (tangle == TagSpan::kUnset) return;
        std::vector<uint32_t> closers(spans_.size());
        for (const Stop& stop : stops_) {
            if (edges_[stop.edge].kind != Edge::Kind::stray_closer) closers[edges_[stop.edge].span] = stop.edge;
        }
        const auto order = [&](const Stop& stop) {
            const Edge& edge = edges_[stop.edge];
            if (edge.kind == Edge::Kind::stray_closer) return std::make_tuple(stop.before, 1, stop.edge, 0u, false);
            const TagSpan& span = spans_[edge.span];
            if (span.begin == span.end) return std::make_tuple(stop.before, 3, edge.span, 0u, !edge.opens());
            if (edge.opens()) return std::make_tuple(stop.before, 2, ~span.end, ~closers[edge.span], false);
            return std::make_tuple(stop.before, 0, ~span.begin, stop.edge, false);
        };
        const auto first =
            std::partition_point(stops_.begin(), stops_.end(), [&](const Stop& stop) { return stop.before < tangle; });
        std::sort(first, stops_.end(), [&](const Stop& a, const Stop& b) { return order(a) < order(b); });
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
        }
        while (next < size_) write_token(next++);
    }

    void write_token(uint32_t i) {
        out_.ids.push(text_.ids[i]);
        if (!out_.aligned) return;
        out_.places.push({pieces_[i].start, pieces_[i].end, text_.places[i].word, pieces_[i].surface});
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
    std::vector<PlainText::Stretch> parts_;
    size_t part_ = 0;  // of the latest token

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
