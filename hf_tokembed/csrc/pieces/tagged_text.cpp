#include "pieces/tagged_text.hpp"

namespace tokembed {
namespace {

Tokens aligned_tokens() {
    Tokens tokens;
    tokens.aligned = true;
    return tokens;
}

}  // namespace

bool needs_markup_removed(const Engine& engine, const Source& source, const Options& options, Pulse& pulse) {
    for (size_t i = 0; engine.finds_tags(source, options) && i < source.count; ++i) {
        if (MarkupSearch(engine, source.texts[i], 0, pulse).next()) return true;
    }
    return !source.spans.empty();
}

TaggedReader::TaggedReader(const Engine& engine, const Options& options, Pulse& pulse)
    : engine_(engine),
      options_(options),
      pulse_(pulse),
      tokens_(aligned_tokens()),
      scanner_(engine, options, pulse, tokens_, Scanner::Places::positions) {}

// True once it has a token after the first `enough` that is more than whitespace. No later tag goes before that one.
bool TaggedReader::read_part(const Text& part, uint64_t enough) {
    const uint32_t first = tokens_.size();
    for (uint64_t next = std::max<uint64_t>(enough, first);; ++next) {
        scanner_.read(next == Scanner::kAll ? next : next - first + 1);
        if (next >= tokens_.size()) return false;
        for (uint32_t at = tokens_.places[next].start; at < tokens_.places[next].end; ++at) {
            if (!unicode::has(part.at(at).code, unicode::kSpace)) return true;
        }
    }
}

Sequence TaggedReader::read(const Source& source, uint64_t enough, Tokens& out) {
    text_.plain = remove_markup(engine_, source, options_, pulse_);
    tokens_.keep_first(0);
    tokens_.surfaces.clear();
    int32_t words = 0;
    for (const auto& [index, start, end] : text_.plain.parts()) {
        const Text part{text_.plain.texts[index].data() + start, end - start, Encoding::ucs4};
        const std::vector<uint32_t>& breaks = text_.plain.breaks;
        scanner_.start({&part, 1, false, true, {}, false, {}, std::binary_search(breaks.begin(), breaks.end(), start)});
        const bool has_enough = read_part(part, enough);
        const Sequence sequence = scanner_.finish();
        for (uint32_t i = sequence.first; i < sequence.last; ++i) {
            Place& place = tokens_.places[i];
            place.start += start;
            place.end += start;
            place.word = source.split_into_words ? static_cast<int32_t>(index) : words + place.word;
        }
        if (has_enough) break;
        if (sequence.size() > 0) words = tokens_.places[sequence.last - 1].word + 1;
    }
    text_.ids.assign(tokens_.ids.data(), tokens_.ids.data() + tokens_.size());
    text_.places.assign(tokens_.places.data(), tokens_.places.data() + tokens_.size());
    text_.surfaces.clear();
    for (Surface& surface : tokens_.surfaces) text_.surfaces.push_back(std::move(surface.text));
    return add_library_tokens(engine_, source, text_, options_, out);
}

}  // namespace tokembed
