#include "rows/turns.hpp"

namespace tokembed {
namespace {

bool is_closer(const Engine& engine, int32_t id) {
    const std::vector<Tag>& tags = engine.spec.tags;
    return engine.is_tag(id) && std::any_of(tags.begin(), tags.end(), [&](const Tag& tag) { return tag.closer == id; });
}

}  // namespace

void label_turns(const Engine& engine, const Inputs& inputs, const Options& options, size_t sample,
                 const Sequence& sequence, Tokens& tokens, Coverage& coverage) {
    // A model writes whitespace and tags too. A token without width goes with the next character, or a closer with the
    // last.
    coverage.start(sequence.first, sequence.last);
    for (uint32_t i = sequence.first; i < sequence.last; ++i) {
        const Place& place = tokens.places[i];
        const uint32_t back = place.start == place.end && place.start > 0 && is_closer(engine, tokens.ids[i]);
        coverage.add(i, place.start - back, std::max(place.end, place.start - back + 1));
    }
    const Text& text = *inputs.source(sample, 0).texts;
    const int64_t length = Ruler(text, false).measure(text.size);
    Ruler characters(text, false), offsets(text, options.byte_offsets);
    const auto offset = [&](int64_t character) {
        return offsets.measure(characters.locate(static_cast<uint32_t>(character)));
    };

    if (inputs.trained_spans.given) {
        std::fill_n(tokens.labels.spare(sequence.size()), sequence.size(), kIgnored);
        tokens.labels.resize(sequence.last);
    }
    for (const CharSpan& span : inputs.trained_spans.of(sample)) {
        check_span(span, "", length, false);
        const uint32_t begin = coverage.begin(offset(span.start));
        const uint32_t end = span.start < span.end ? coverage.end(offset(span.end)) : begin;
        for (uint32_t i = begin; i < end; ++i) tokens.labels[i] = tokens.ids[i];
    }

    // A token has the role of its last character.
    int32_t role = 0;
    for (const CharSpan& span : inputs.role_spans.of(sample)) {
        check_span(span, "", length, false);
        for (const uint32_t begin = coverage.begin(offset(span.start)); tokens.roles.size() < begin;)
            tokens.roles.push(role);
        role = inputs.role_spans.labels[span.label].only;
    }
    while (inputs.role_spans.given && tokens.roles.size() < sequence.last) tokens.roles.push(role);
}

}  // namespace tokembed
