// One token per code point. For word ids, whitespace separates words and belongs to none.
#include <cstdio>

#include "errors.hpp"
#include "pieces/splitter.hpp"
#include "text/added_tokens.hpp"
#include "text/unicode.hpp"

namespace tokembed {
namespace {

constexpr int32_t kAbsent = -1;

[[noreturn]] void refuse(const Text& text, uint32_t position) {
    const char32_t code = text.at(position).code;
    char number[16];
    std::snprintf(number, sizeof number, "U+%04X", static_cast<unsigned>(code));
    std::string name = number;
    if (code == ' ' || !unicode::has(code, unicode::kControl | unicode::kSpace)) {
        name = "'" + to_utf8(text, position, position + 1) + "' (" + name + ")";
    }
    throw InputError("the character " + name + " at position " + std::to_string(Ruler(text, false).measure(position)) +
                     " is not in the vocabulary. Train on text that has it, or set " + option("on_unknown", "unk") +
                     " or " + option("on_unknown", "random") + ".");
}

struct CharacterModel final : Model {
    explicit CharacterModel(const EngineSpec& engine) : spec(*engine.characters), ids(0x100, kAbsent) {
        std::vector<int32_t> special;
        for (const AddedToken& token : engine.added_tokens) {
            if (token.special) special.push_back(token.id);
        }
        for (const auto& [token, id] : engine.vocabulary) {
            const Text text = Text::of_utf8(token);
            if (token.empty() || text.at(0).width != text.size) continue;
            const char32_t code = text.at(0).code;
            if (code >= ids.size()) ids.resize(code + 1, kAbsent);
            ids[code] = id;
            if (std::find(special.begin(), special.end(), id) == special.end()) ordinary.push_back(id);
        }
        std::sort(ordinary.begin(), ordinary.end());
    }

    int32_t substitute(const Text& text, uint32_t position) const {
        const char32_t code = text.at(position).code;  // a surrogate reads as U+FFFD, which may be known
        if (code < ids.size() && ids[code] != kAbsent) return ids[code];
        if (spec.on_unknown == CharacterSpec::OnUnknown::unk) return spec.unknown_id;
        if (spec.on_unknown == CharacterSpec::OnUnknown::error || ordinary.empty()) refuse(text, position);
        uint64_t hash = spec.seed * 0x9E3779B97F4A7C15u + code;
        for (int round = 0; round < 2; ++round) hash = (hash ^ hash >> 31) * 0xC2B2AE3D27D4EB4Fu;
        return ordinary[static_cast<size_t>((hash >> 32) % ordinary.size())];
    }

    std::unique_ptr<Splitter> splitter(Tokens& out, const Options&, Pulse&) const override;
    uint32_t units_per_token() const override { return 1; }
    bool splits_at_spaces() const override { return true; }

    CharacterSpec spec;
    std::vector<int32_t> ids;       // by code point
    std::vector<int32_t> ordinary;  // what "random" chooses from
};

class CharacterSplitter final : public Splitter {
public:
    CharacterSplitter(const CharacterModel& model, Tokens& out) : model_(model), out_(out) {}

    void feed(const Text& text, uint32_t start, uint32_t end) override {
        text.dispatch([&](auto e) { look_up<e()>(text, start, end); });
        for (uint32_t at = start; out_.aligned && at < end;) {
            const Char c = text.at(at);
            const bool follows_letter = std::exchange(in_word_, !unicode::has(c.code, unicode::kSpace));
            out_.words += in_word_ && !follows_letter;
            out_.places.push({at, at + c.width, in_word_ ? out_.words - 1 : kNoWord, kNoSurface});
            at += c.width;
        }
    }

    void cut(const Cut& cut) override {
        out_.push(cut);
        if (cut.kind == Cut::Kind::word || cut.kind == Cut::Kind::joint) in_word_ = false;
    }

    void flush(bool last) override {
        if (last) reset();
    }
    void reset() override { in_word_ = false; }
    size_t backlog() const override { return 0; }

private:
    template <Encoding E>
    void look_up(Text text, uint32_t position, uint32_t end) {
        const int32_t* const table = model_.ids.data();
        const size_t known = model_.ids.size();
        int32_t* ids = out_.ids.spare(end - position);
        // Eight to a branch, until one is unknown. A loop of one loses a third of its speed if it spans two cache
        // lines.
        for (; E == Encoding::latin1 && end - position >= 8; position += 8, ids += 8) {
            int32_t all = 0;
            for (uint32_t i = 0; i < 8; ++i) all |= ids[i] = table[text.raw_at<E>(position + i).code];
            if (all == kAbsent) break;
        }
        while (position < end) {
            const Char c = text.raw_at<E>(position);
            const int32_t id = E == Encoding::latin1 || c.code < known ? table[c.code] : kAbsent;
            *ids++ = id != kAbsent ? id : model_.substitute(text, position);
            position += c.width;
        }
        out_.ids.end_at(ids);
    }

    const CharacterModel& model_;
    Tokens& out_;
    bool in_word_ = false;
};

std::unique_ptr<Splitter> CharacterModel::splitter(Tokens& out, const Options&, Pulse&) const {
    return std::make_unique<CharacterSplitter>(*this, out);
}

}  // namespace

std::unique_ptr<Model> make_character_model(const EngineSpec& spec) { return std::make_unique<CharacterModel>(spec); }

}  // namespace tokembed
