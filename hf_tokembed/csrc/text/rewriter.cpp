#include "text/rewriter.hpp"

#include "text/classes.hpp"
#include "text/text.hpp"
#include "text/unicode.hpp"

namespace tokembed {
namespace {

using Kind = CharacterStep::Kind;

bool is_compatible(Kind kind) { return kind == Kind::nfkc || kind == Kind::nfkd; }
bool composes(Kind kind) { return kind == Kind::nfc || kind == Kind::nfkc; }

size_t expand(char32_t code, bool compatibly, char32_t* out) {
    return compatibly ? unicode::decompose_compatibly(code, out) : unicode::decompose(code, out);
}

}  // namespace

bool Rewriter::stands_alone(const CharacterStep& step, char32_t code) {
    using namespace unicode;
    if (step.kind == Kind::strip_accents || step.kind == Kind::lower_case) return true;
    if (step.kind == Kind::map) {
        const bool is_jamo = traits(code) & (kTakesVowel | kTakesTail) && !(traits(code) & kSyllable);
        return code != '\r' && !is_jamo && !(traits(code) & (kExtending | kLeading));
    }
    char32_t parts[kMaxCompatibleForm];
    expand(code, is_compatible(step.kind), parts);
    return !has(parts[0], kCombining) && !(composes(step.kind) && traits(parts[0]) & kComposes);
}

void Rewriter::apply(const CharacterStep& step) {
    parts_.clear();
    if (step.kind == Kind::map) return deal(replace(*step.map));
    if (step.kind == Kind::strip_accents) {
        size_t kept = 0;
        for (size_t i = 0; i < codes.size(); ++i) {
            origins[kept] = origins[i];
            codes[kept] = codes[i];
            kept += !(unicode::traits(codes[i]) & unicode::kStripped);
        }
        codes.resize(kept);
        return origins.resize(kept);
    }
    if (step.kind == Kind::lower_case) {
        for (const char32_t code : codes) {
            char32_t lower[unicode::kMaxLowerCase];
            const size_t count = unicode::lower_case(code, lower);
            for (size_t i = 0; i < count; ++i) parts_.push_back({lower[i], i == 0, 0});
        }
    } else {
        decompose(is_compatible(step.kind));
        if (composes(step.kind)) compose();
    }
    deal(0);
}

void Rewriter::decompose(bool compatibly) {
    bool is_sorted = true;
    for (const char32_t code : codes) {
        char32_t parts[unicode::kMaxCompatibleForm];
        const size_t count = expand(code, compatibly, parts);
        for (size_t i = 0; i < count; ++i) {
            const unsigned rank = unicode::combining_rank(parts[i]);
            is_sorted &= rank == 0 || parts_.empty() || parts_.back().rank <= rank;
            parts_.push_back({parts[i], i == 0, rank});
        }
    }
    for (auto run = parts_.begin(); !is_sorted && run != parts_.end();) {
        const auto end = std::find_if(run, parts_.end(), [](const Part& part) { return part.rank == 0; });
        if (end - run > 1) std::stable_sort(run, end, [](const Part& a, const Part& b) { return a.rank < b.rank; });
        run = end + (end != parts_.end());
    }
}

void Rewriter::compose() {
    size_t kept = 0;
    Part* base = nullptr;
    for (const Part part : parts_) {
        const bool reaches = base && (base == &parts_[kept - 1] || parts_[kept - 1].rank < part.rank);
        if (const char32_t joined = reaches ? unicode::compose(base->code, part.code) : 0) {
            *base = {joined, base->uses + part.uses, 0};
            continue;
        }
        if (part.rank == 0) base = &parts_[kept];
        parts_[kept++] = part;
    }
    parts_.resize(kept);
}

// Returns how many characters it removed from the start. The reference forgets those, and so shifts every later offset.
size_t Rewriter::replace(const CharacterMap& map) {
    size_t removed = 0;
    const auto replaced = [&](const char32_t* first, const char32_t* last) {
        uint8_t bytes[12], *end = bytes;
        for (const char32_t* code = first; code != last; ++code) {
            if ((end = write_utf8(*code, end)) - bytes >= 6) return false;
        }
        const std::optional<std::string_view> found = map.find(bytes, static_cast<size_t>(end - bytes));
        if (!found) return false;
        const Text text = Text::of_utf8(*found);
        auto left = static_cast<uint32_t>(last - first);
        for (uint32_t at = 0; at < text.size; at += text.at(at).width) {
            parts_.push_back({text.at(at).code, left > 0, 0});
            left -= left > 0;
        }
        parts_.empty() ? removed += left : parts_.back().uses += left;
        return true;
    };
    const char32_t* const last = codes.data() + codes.size();
    for (const char32_t* at = codes.data(); at != last;) {
        const char32_t* const end = grapheme_end(at, last);
        if (end - at > 1 && replaced(at, end)) at = end;
        for (; at != end; ++at) {
            if (!replaced(at, at + 1)) parts_.push_back({*at, 1, 0});
        }
    }
    return removed;
}

void Rewriter::deal(size_t next) {
    codes.resize(parts_.size());
    dealt_.resize(parts_.size());
    for (size_t i = 0; i < parts_.size(); ++i) {
        codes[i] = parts_[i].code;
        dealt_[i] = origins[next - (parts_[i].uses == 0 && next > 0)];
        next += parts_[i].uses;
    }
    origins.swap(dealt_);
}

}  // namespace tokembed
