#include "pieces/scanner.hpp"

#include "pieces/plain_text.hpp"

namespace tokembed {

Scanner::Scanner(const Engine& engine, const Options& options, Pulse& pulse, Tokens& out, Places places)
    : engine_(engine),
      options_(options),
      pulse_(pulse),
      out_(out),
      places_(places),
      splitter_(engine.model->splitter(out, options, pulse)),
      tags_(engine, options, *splitter_, out) {}

void Scanner::start(const Source& source) {
    source_ = source;
    finds_tags_ = engine_.scans_for_tags(source, options_);
    first_ = out_.size();
    out_.words = 0;
    index_ = 0;
    tags_.start(source);
    if (source.continues) splitter_->resume();
    start_text();
}

void Scanner::start_text() {
    if (!done()) text_ = source_.texts[index_];
    text_first_ = out_.size();
    taken_ = search_ = floor_ = 0;
}

void Scanner::read(uint64_t tokens) {
    const uint32_t chunk = engine_.spec.tuning.chunk;
    while (!done() && count() < tokens) {
        const uint64_t missing = std::min<uint64_t>(tokens - count(), chunk);
        // Chunks grow with the backlog, which keeps an endless word linear.
        read_chunk(std::max<uint64_t>(std::min<uint64_t>(missing * engine_.model->units_per_token(), chunk),
                                      splitter_->backlog()));
    }
}

Sequence Scanner::finish() {
    if (!done()) {
        splitter_->reset();
        end_text();
        if (finds_tags_ && options_.bad_tags == BadTags::error) check_rest();
    }
    return tags_.finish(first_);
}

void Scanner::read_together(const Text* texts, size_t count, uint64_t most_units) {
    uint32_t first = out_.size();
    out_.text_ends.resize(0);
    out_.words = 0;
    size_t taken = 0;
    for (uint64_t room = engine_.spec.tuning.chunk; taken < count; ++taken) {
        const Text& text = texts[taken];
        if (text.size >= std::min(room, most_units) || engine_.next_candidate(text, 0, text.size) < text.size) break;
        if (taken + 1 < count) texts[taken + 1].prefetch_start();
        room -= text.size + 1;
        splitter_->feed(text, 0, text.size);
        splitter_->cut({0, 0, 0, Cut::Kind::end, 0});
        pulse_.beat(text.size + 16);
    }
    if (taken == 0) return;
    splitter_->flush(true);
    for (size_t i = 0; out_.aligned && i < taken; first = out_.text_ends[i++]) {
        round_ends(texts[i], first, out_.text_ends[i]);
        make_offsets(texts[i], first, out_.text_ends[i]);
    }
}

// A bad tag is an error wherever truncation happens to stop.
void Scanner::check_rest() {
    for (size_t index = index_; index < source_.count; ++index) {
        MarkupSearch search(engine_, source_.texts[index], index == index_ ? std::max(taken_, search_) : 0, pulse_);
        while (search.next()) tags_.skipped(search.markup, index, search.start);
    }
    tags_.check_closed();
}

// A chunk never ends after whitespace, which the next added token may claim, or inside a run of marks.
uint32_t Scanner::chunk_end(uint64_t wanted_units) const {
    const uint32_t from = std::max(taken_, search_);
    if (wanted_units >= text_.size - from) return text_.size;
    auto end = static_cast<uint32_t>(from + wanted_units - 1);
    end = text_.boundary(end);
    for (Char last = text_.at(end); (end += last.width) < text_.size;) {
        const Char next = text_.at(end);
        if (!unicode::has(last.code, unicode::kSpace) && !joins_previous(next.code)) break;
        last = next;
        pulse_.beat(1);
    }
    return end;
}

void Scanner::read_chunk(uint64_t wanted_units) {
    const uint32_t end = chunk_end(wanted_units);
    pulse_.beat(16);
    while (true) {
        const uint32_t edge = tags_.next_edge();
        const uint32_t stop = std::min(end, edge);
        while (search_ < stop && (search_ = engine_.next_candidate(text_, search_, stop)) < stop) {
            examine(search_, std::min(edge, text_.size));
        }
        feed_until(stop);
        if (edge > end) break;
        tags_.cut_edge();
        floor_ = edge;
    }
    const bool last = end == text_.size;
    splitter_->flush(last);
    if (!last) return;
    end_text();
    ++index_;
    if (done()) tags_.end_of_source();
    start_text();
}

// Cuts out the added token or the tag at `position`, if there is one, and moves the search on.
void Scanner::examine(uint32_t position, uint32_t wall) {
    pulse_.beat(16);
    const AddedMatch found = engine_.added.match(text_, floor_, taken_, position, wall, options_.split_special_tokens);
    if (found.resume) {
        search_ = found.resume;
        if (!found.token) return;
        feed_until(found.start);
        const bool keeps_surface = found.widened && out_.aligned;
        const int32_t surface = keeps_surface ? out_.add_surface(to_utf8(text_, found.start, found.end)) : kNoSurface;
        splitter_->cut({found.token->id, found.start, found.end, Cut::Kind::word, surface});
        plain_ += found.end - found.start;
        taken_ = found.end;
        return;
    }
    const Char c = text_.at(position);
    search_ = position + c.width;
    if (!finds_tags_ || c.code != '<') return;
    if (const std::optional<Markup> markup = engine_.tag_syntax.parse(text_, position)) {
        feed_until(position);
        tags_.written(*markup, index_, position, plain_);
        taken_ = search_ = markup->end;
    }
}

void Scanner::feed_until(uint32_t end) {
    // An endless word makes for a huge chunk. It goes in steps, between which the call can be stopped.
    const uint64_t step = uint64_t{16} * engine_.spec.tuning.chunk;
    while (taken_ < end) {
        uint32_t stop = end - taken_ > step + 4 ? text_.boundary(static_cast<uint32_t>(taken_ + step)) : end;
        for (; stop < end && joins_previous(text_.at(stop).code); pulse_.beat(1)) stop += text_.at(stop).width;
        splitter_->feed(text_, taken_, stop);
        pulse_.beat(stop - taken_);
        plain_ += stop - taken_;
        taken_ = stop;
    }
}

void Scanner::end_text() {
    if (!out_.aligned) return;
    round_ends(text_, text_first_, out_.size());
    if (places_ == Places::positions) return;
    tags_.end_of_text(text_first_);
    make_offsets(text_, text_first_, out_.size());
    for (uint32_t i = text_first_; source_.split_into_words && i < out_.size(); ++i) {
        if (!engine_.is_tag(out_.ids[i])) out_.places[i].word = static_cast<int32_t>(index_);
    }
}

// Moves each token's end to the end of its last character.
void Scanner::round_ends(const Text& text, uint32_t first, uint32_t last) {
    if (text.encoding != Encoding::utf8) return;
    const uint8_t* const bytes = text.units<Encoding::utf8>();
    for (uint32_t i = first; i < last; ++i) {
        uint32_t& end = out_.places[i].end;
        if (end == 0 || bytes[end - 1] < 0xC0) continue;
        end += read_utf8(bytes + end - 1, text.size - end + 1).width - 1;
    }
}

void Scanner::make_offsets(const Text& text, uint32_t first, uint32_t last) {
    if (engine_.spec.trim_offsets) {
        engine_.trimmer.trim(text, 0, out_.ids.data() + first, out_.places.data() + first, last - first,
                             options_.byte_offsets, out_);
    }
    Ruler starts(text, options_.byte_offsets), ends = starts;
    for (uint32_t i = first; !starts.is_identity() && i < last; ++i) {
        if (i % 1024 == 0) pulse_.beat(1024);
        Place& place = out_.places[i];
        place.start = starts.measure(place.start);
        place.end = ends.measure(place.end);
    }
}

}  // namespace tokembed
