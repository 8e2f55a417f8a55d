#include "pieces/trimming.hpp"

#include "errors.hpp"
#include "subwords/pipeline.hpp"
#include "text/unicode.hpp"

namespace tokembed {

Trimmer::Margins Trimmer::margins_of(std::string_view token) {
    // Whitespace, and the letter that byte-level vocabularies use for a space.
    const auto is_space = [](Char c) { return c.code == 0x120 || unicode::has(c.code, unicode::kSpace); };
    const Text text = Text::of_utf8(token);
    Margins margins;
    for (uint32_t at = 0; at < text.size && is_space(text.at(at)); at += text.at(at).width) ++margins.leading;
    for (uint32_t at = text.size; at > 0 && is_space(text.before(at)); at -= text.before(at).width) ++margins.trailing;
    return margins;
}

Trimmer::Trimmer(const EngineSpec& spec) : Trimmer() {
    if (!spec.trim_offsets) return;
    if (spec.pipeline) *this = trimmer_of(*spec.pipeline);
    keep_first_space_ = spec.keep_first_space;
    for (const Entry& entry : spec.vocabulary) note(entry.token, static_cast<size_t>(entry.id));
    for (const AddedToken& token : spec.added_tokens) note(token.content, static_cast<size_t>(token.id));
}

void Trimmer::note(std::string_view token, size_t id) {
    const Margins margins = margins_of(token);
    const auto [known, is_new] = numbers_.try_emplace({margins.leading, margins.trailing}, margins_.size());
    if (is_new) margins_.push_back(margins);
    if (margins_.size() > 0x10000) throw InputError("Too many tokens start or end with runs of spaces. Remove some.");
    if (id >= kinds_.size()) kinds_.resize(id + 1);
    kinds_[id] = static_cast<uint16_t>(known->second);
}

void Trimmer::trim(const Text& text, uint32_t origin, const int32_t* ids, Place* places, size_t count,
                   bool byte_offsets, Tokens& out) const {
    const bool has_fixed_width = text.encoding != Encoding::utf8;
    for (size_t i = 0; i < count; ++i) {
        Place& place = places[i];
        const auto id = static_cast<size_t>(ids[i]);
        Margins margins = place.surface != kNoSurface
                              ? margins_of(out.surfaces[static_cast<size_t>(place.surface)].text)
                              : margins_[id < kinds_.size() ? kinds_[id] : 0];
        if (keep_first_space_ && margins.leading == 1 && place.start < place.end) {
            if (place.start == origin) {
                margins.leading = 0;
            } else {
                const uint32_t size = Ruler(text, byte_offsets).size_of(text.at(place.start));
                uint32_t end = place.end;
                for (uint32_t k = 0; k < margins.trailing && end > place.start; ++k) end -= text.before(end).width;
                out.note_first_space(place, size, end == place.start);
            }
        }
        if (has_fixed_width) {
            place.start += std::min(margins.leading, place.end - std::min(place.start, place.end));
            place.end -= std::min(margins.trailing, place.end - std::min(place.start, place.end));
            continue;
        }
        for (; margins.leading > 0 && place.start < place.end; --margins.leading)
            place.start += text.at(place.start).width;
        for (; margins.trailing > 0 && place.start < place.end; --margins.trailing)
            place.end -= text.before(place.end).width;
    }
}

}  // namespace tokembed
