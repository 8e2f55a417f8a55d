#include "library.hpp"

#include <nanobind/stl/string.h>

#include <algorithm>

#include "markup.hpp"

namespace tokembed::python {
namespace {

// The library's list of this name, which has `size` items if that is given.
nb::list field(nb::handle encoding, const char* name, std::optional<size_t> size = {}) {
    nb::list items = nb::cast<nb::list>(encoding.attr(name));
    if (size && items.size() != *size) throw nb::value_error("The library's tokens and their fields differ in number.");
    return items;
}

struct Wanted {
    bool places, words, surfaces;
};

// Appends the encoding's tokens.
void read_encoding(nb::handle encoding, Wanted wanted, LibraryText& text) {
    const nb::list ids = field(encoding, "ids");
    const size_t first = text.ids.size();
    if (first == 0) text.ids.reserve(ids.size());
    for (nb::handle id : ids) text.ids.push_back(nb::cast<int32_t>(id));
    if (!wanted.places) return;
    text.places.resize(text.ids.size());
    Place* place = text.places.data() + first;
    for (nb::handle item : field(encoding, "offsets", ids.size())) {
        const auto offsets = nb::cast<nb::tuple>(item);
        *place++ = {nb::cast<uint32_t>(offsets[0]), nb::cast<uint32_t>(offsets[1]), kNoWord, kNoSurface};
    }
    place = text.places.data() + first;
    for (nb::handle word : wanted.words ? field(encoding, "word_ids", ids.size()) : nb::list()) {
        place++->word = word.is_none() ? kNoWord : nb::cast<int32_t>(word);
    }
    place = text.places.data() + first;
    for (nb::handle token : wanted.surfaces ? field(encoding, "tokens", ids.size()) : nb::list()) {
        place++->surface = static_cast<int32_t>(text.surfaces.size());
        text.surfaces.push_back(nb::cast<std::string>(token));
    }
}

// The library counts characters from the start of the part that it was given.
void move_into(const PlainText::Stretch& part, Place& place) {
    place.start += part.start;
    place.end += part.start;
}

// What `split` gave, taken in turn.
struct Encodings {
    nb::object encodings;
    size_t next = 0;

    void read_one(Wanted wanted, LibraryText& text) {
        if (next % 256 == 255) raise_pending_signal();
        read_encoding(encodings[next++], wanted, text);
    }

    // A whole text has an encoding for each part.
    void read_text(Wanted wanted, LibraryText& text) {
        if (text.plain.edges.empty() && text.plain.breaks.empty()) return read_one(wanted, text);
        int32_t words = 0;
        for (const PlainText::Stretch& part : text.plain.parts()) {
            const size_t first = text.places.size();
            const int32_t earlier = words;
            read_one(wanted, text);
            for (size_t i = first; i < text.places.size(); ++i) {
                Place& place = text.places[i];
                move_into(part, place);
                if (place.word != kNoWord) words = (place.word += earlier) + 1;
            }
        }
    }

    // Split words have one encoding, which takes each part for a word.
    void read_words(Wanted wanted, LibraryText& text) {
        read_one(wanted, text);
        if (text.plain.edges.empty()) return;
        const std::vector<PlainText::Stretch> parts = text.plain.parts();
        for (Place& place : text.places) {
            if (static_cast<size_t>(place.word) >= parts.size()) continue;
            const PlainText::Stretch& part = parts[static_cast<size_t>(place.word)];
            move_into(part, place);
            place.word = static_cast<int32_t>(part.text);
        }
    }
};

}  // namespace

LibraryTexts Library::read(const Engine& engine, const Inputs& inputs, const Options& options) {
    const bool aligned = options.aligned || inputs.needs_places(), words = inputs.split_into_words;
    bool needs_offsets = aligned;
    LibraryTexts samples(inputs.size());
    nb::list plain, resumed;
    for (size_t sample = 0; sample < inputs.size(); ++sample) {
        samples[sample].resize(inputs.sequences(sample));
        for (size_t i = 0; i < samples[sample].size(); ++i) {
            const PlainText& text = samples[sample][i].plain = plain_text(engine, inputs, sample, i, options);
            needs_offsets |= !text.edges.empty();
            if (encodings_) continue;
            nb::list parts = words ? nb::list() : plain;
            for (const auto& [index, start, end] : text.parts()) {
                if (std::binary_search(text.breaks.begin(), text.breaks.end(), start)) resumed.append(plain.size());
                parts.append(to_string(std::u32string_view(text.texts[index]).substr(start, end - start)));
            }
            if (words) plain.append(parts);
        }
    }
    Encodings encodings{encodings_};
    if (!encodings_) {
        const nb::object result = split_(plain, words, options.split_special_tokens, needs_offsets, resumed);
        encodings.encodings = result[0];
        if (nb::cast<bool>(result[1])) encodings_ = result[0];
    }
    const bool surfaces = options.surfaces || (aligned && engine.spec.trim_offsets);
    for (std::vector<LibraryText>& texts : samples) {
        for (LibraryText& text : texts) {
            const Wanted wanted{aligned || !text.plain.edges.empty(), aligned || words, surfaces};
            words ? encodings.read_words(wanted, text) : encodings.read_text(wanted, text);
        }
    }
    return samples;
}

}  // namespace tokembed::python
