#include "library.hpp"

#include <nanobind/stl/string.h>

#include "markup.hpp"

namespace tokembed::python {
namespace {

// The library's list of this name, which has `size` items if that is given.
nb::list field(nb::handle encoding, const char* name, std::optional<size_t> size = {}) {
    nb::list items = nb::cast<nb::list>(encoding.attr(name));
    if (size && items.size() != *size) throw nb::value_error("The library's tokens and their fields differ in number.");
    return items;
}

void read_encoding(nb::handle encoding, bool places, bool words, bool surfaces, LibraryText& text) {
    const nb::list ids = field(encoding, "ids");
    text.ids.reserve(ids.size());
    for (nb::handle id : ids) text.ids.push_back(nb::cast<int32_t>(id));
    if (!places) return;
    text.places.reserve(ids.size());
    for (nb::handle item : field(encoding, "offsets", ids.size())) {
        const auto offsets = nb::cast<nb::tuple>(item);
        text.places.push_back({nb::cast<uint32_t>(offsets[0]), nb::cast<uint32_t>(offsets[1]), kNoWord, kNoSurface});
    }
    Place* place = text.places.data();
    for (nb::handle word : words ? field(encoding, "word_ids", ids.size()) : nb::list()) {
        place++->word = word.is_none() ? kNoWord : nb::cast<int32_t>(word);
    }
    for (nb::handle token : surfaces ? field(encoding, "tokens", ids.size()) : nb::list()) {
        text.surfaces.push_back(nb::cast<std::string>(token));
    }
}

}  // namespace

LibraryTexts Library::read(const Engine& engine, const Inputs& inputs, const Options& options) {
    const bool aligned = options.aligned || inputs.needs_places();
    bool needs_offsets = aligned;
    LibraryTexts samples(inputs.size());
    nb::list plain;
    for (size_t sample = 0; sample < inputs.size(); ++sample) {
        samples[sample].resize(inputs.sequences(sample));
        for (size_t i = 0; i < samples[sample].size(); ++i) {
            const PlainText& text = samples[sample][i].plain = plain_text(engine, inputs, sample, i, options);
            needs_offsets |= !text.edges.empty();
            if (encodings_) continue;
            nb::list words = inputs.split_into_words ? nb::list() : plain;
            for (const std::u32string& word : text.texts) words.append(to_string(word));
            if (inputs.split_into_words) plain.append(words);
        }
    }
    nb::object encodings = encodings_;
    if (!encodings) {
        const nb::object result = split_(plain, inputs.split_into_words, options.split_special_tokens, needs_offsets);
        encodings = result[0];
        if (nb::cast<bool>(result[1])) encodings_ = encodings;
    }
    const bool surfaces = options.surfaces || (options.aligned && engine.spec.keep_first_space);
    size_t next = 0;
    for (std::vector<LibraryText>& texts : samples) {
        for (LibraryText& text : texts) {
            if (next % 256 == 255) raise_pending_signal();
            read_encoding(encodings[next++], aligned || !text.plain.edges.empty(), aligned || inputs.split_into_words,
                          surfaces, text);
        }
    }
    return samples;
}

}  // namespace tokembed::python
