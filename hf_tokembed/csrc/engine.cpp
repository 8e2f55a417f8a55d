#include "engine.hpp"

#include "subwords/pipeline.hpp"

namespace tokembed {
namespace {

bool is_in_source(const EngineSpec& spec, const AddedToken& token) {
    return spec.characters || (!token.normalized && (spec.word_piece || spec.pipeline));
}

bool hides_tags(const EngineSpec& spec, const AddedToken& token) {
    if (spec.tags.empty()) return false;
    return spec.tags_split_tokens() ? is_in_source(spec, token) : token.content.find('<') != std::string::npos;
}

AddedTokens chosen_tokens(const EngineSpec& spec, bool (&is_chosen)(const EngineSpec&, const AddedToken&)) {
    std::vector<AddedTokens::Pattern> patterns;
    for (const AddedToken& token : spec.added_tokens) {
        if (token.content.empty() || !is_chosen(spec, token)) continue;
        const std::vector<uint32_t> codes = code_points(Text::of_utf8(token.content));
        patterns.push_back({token, codes, all_spaces(codes)});
    }
    return AddedTokens(std::move(patterns));
}

void set(std::vector<bool>& bits, size_t index) {
    if (index >= bits.size()) bits.resize(index + 1);
    bits[index] = true;
}

}  // namespace

Engine::Engine(EngineSpec from, const Engine* earlier)
    : spec(std::move(from)),
      kernels(spec.tuning.vectorized ? best_kernels() : plain_kernels()),
      model(earlier && earlier->model ? earlier->model->with_added_tokens(spec)
            : spec.word_piece         ? make_word_piece_model(spec, kernels)
            : spec.characters         ? make_character_model(spec)
            : spec.pipeline           ? make_pipeline_model(spec.pipeline, spec.added_tokens)
                                      : nullptr),
      added(chosen_tokens(spec, is_in_source)),
      hiders(chosen_tokens(spec, hides_tags)),
      tag_syntax(spec.tags),
      trimmer(spec),
      splits_at_spaces(model && model->splits_at_spaces() && !spec.keep_first_space) {
    const auto add_candidate = [&](uint32_t code) {
        first_bytes.add(static_cast<uint8_t>(std::min(code, 0x80u)));
        if (code >= 0x80) set(candidates, code);
    };
    for (const auto& pattern : hiders.patterns()) add_candidate(pattern.labels[0]);
    for (const auto& pattern : added.patterns()) {
        add_candidate(pattern.labels[0]);
        const auto is_space = [&](uint32_t code) {
            return spec.pipeline ? code == ' ' : unicode::has(code, unicode::kSpace);
        };
        if (pattern.token.rstrip || std::any_of(pattern.labels.begin(), pattern.labels.end(), is_space)) {
            splits_at_spaces = false;
        }
    }
    for (const Tag& tag : spec.tags) {
        add_candidate('<');
        set(tag_ids, static_cast<size_t>(tag.opener));
        set(tag_ids, static_cast<size_t>(tag.closer));
    }
    std::vector<Entry>().swap(spec.vocabulary);
}

uint32_t Engine::next_candidate(const Text& text, uint32_t position, uint32_t end) const {
    return text.dispatch([&](auto e) {
        while (position < end) {
            const auto* units = text.units<e()>() + position;
            position +=
                static_cast<uint32_t>(kernels.on(units).find(units, end - position, text.size - position, first_bytes));
            if (!first_bytes.beyond) break;
            // The kernel stops at anything beyond ASCII, of which more is likely to follow.
            for (const uint32_t stop = std::min(end, position + 32); position < stop;) {
                const Char c = text.raw_at<e()>(position);
                const char32_t code = is_surrogate(c.code) ? kReplacement : c.code;
                if (first_bytes.ascii.has(code) || (code < candidates.size() && candidates[code])) return position;
                position += c.width;
            }
        }
        return position;
    });
}

}  // namespace tokembed
