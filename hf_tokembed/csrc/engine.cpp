#include "engine.hpp"

namespace tokembed {
namespace {

AddedTokens source_tokens(const EngineSpec& spec) {
    std::vector<AddedTokens::Pattern> patterns;
    for (const AddedToken& token : spec.added_tokens) {
        if (token.content.empty() || (token.normalized && spec.word_piece)) continue;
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
                                      : nullptr),
      added(source_tokens(spec)),
      tag_syntax(spec.tags),
      splits_at_spaces(model && model->splits_at_spaces() && !spec.keep_first_space) {
    const auto add_candidate = [&](uint32_t code) { code < 0x80 ? ascii_candidates.add(code) : set(candidates, code); };
    for (const auto& pattern : added.patterns()) {
        add_candidate(pattern.labels[0]);
        const auto is_space = [](uint32_t code) { return unicode::has(code, unicode::kSpace); };
        if (pattern.token.rstrip || std::any_of(pattern.labels.begin(), pattern.labels.end(), is_space)) {
            splits_at_spaces = false;
        }
    }
    for (const Tag& tag : spec.tags) {
        add_candidate('<');
        set(tag_ids, static_cast<size_t>(tag.opener));
        set(tag_ids, static_cast<size_t>(tag.closer));
    }
    if (spec.trim_offsets) {
        const auto note = [&](const std::string& token, int32_t id) {
            const Text text = Text::of_utf8(token);
            if (text.size && (is_trimmed(text.at(0).code) || is_trimmed(text.before(text.size).code))) {
                trimmed_tokens[id] = token;
            }
        };
        for (const Entry& entry : spec.vocabulary) note(entry.token, entry.id);
        for (const AddedToken& token : spec.added_tokens) note(token.content, token.id);
    }
    std::vector<Entry>().swap(spec.vocabulary);
}

uint32_t Engine::next_candidate(const Text& text, uint32_t position, uint32_t end) const {
    if (candidates.empty()) {
        return position + static_cast<uint32_t>(text.dispatch([&](auto e) {
                   const auto* units = text.units<e()>() + position;
                   return kernels.on(units).find(units, end - position, text.size - position, ascii_candidates);
               }));
    }
    while (position < end) {
        const Char c = text.at(position);
        if (ascii_candidates.has(c.code) || (c.code < candidates.size() && candidates[c.code])) break;
        position += c.width;
    }
    return position;
}

}  // namespace tokembed
