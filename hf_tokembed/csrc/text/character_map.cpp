#include "text/character_map.hpp"

#include "errors.hpp"
#include "text/classes.hpp"
#include "text/text.hpp"

namespace tokembed {
namespace {

// SentencePiece's longest has 33. A limit keeps a short text from growing past what positions can count.
constexpr size_t kMaxReplacement = 255;

constexpr uint32_t kValue = 0x80000000, kEndsKey = 0x100;

uint32_t children(uint32_t unit) { return unit >> 10 << (unit & 0x200 ? 8 : 0); }

[[noreturn]] void refuse(const char* fault) {
    throw InputError(std::string("The normalizer's precompiled_charsmap ") + fault + ". Restore tokenizer.json.");
}

}  // namespace

CharacterMap::CharacterMap(std::string_view data) {
    const size_t size = data.size() < 4 ? 0 : load<uint32_t>(data.data());
    if (size == 0 || size % 4 || size > data.size() - 4) refuse("does not hold the table that it announces");
    units_.resize(size / 4);
    std::memcpy(units_.data(), data.data() + 4, size);
    replacements_ = data.substr(4 + size);

    const Text text = Text::of_utf8(replacements_);
    for (uint32_t at = 0, start = 0; at < text.size; at += text.at(at).width) {
        const Char c = text.at(at);
        if (c.width != utf8_width(c.code)) refuse("has a replacement that is not UTF-8");
        if (c.code == 0) start = at + 1;
        if (at + c.width - start > kMaxReplacement) refuse("has a replacement of over 255 bytes");
    }
    for (size_t i = 0; i < units_.size(); ++i) {
        if ((units_[i] & (kValue | kEndsKey)) != kEndsKey) continue;
        const size_t leaf = i ^ children(units_[i]);
        if (leaf >= units_.size()) refuse("points outside its table");
        const uint32_t start = units_[leaf] & ~kValue;
        if (start > text.size || text.boundary(start) != start) refuse("points outside its replacements");
    }
}

std::optional<std::string_view> CharacterMap::find(const uint8_t* bytes, size_t size) const {
    size_t at = children(units_[0]);
    for (size_t i = 0; i < size && bytes[i]; ++i) {
        at ^= bytes[i];
        if (at >= units_.size() || (units_[at] & (kValue | 0xFF)) != bytes[i]) break;
        const uint32_t unit = units_[at];
        at ^= children(unit);
        if (unit & kEndsKey) return replacements_.c_str() + (units_[at] & ~kValue);
    }
    return std::nullopt;
}

const char32_t* grapheme_end(const char32_t* first, const char32_t* last) {
    using namespace unicode;
    constexpr unsigned kHangul = kTakesVowel | kTakesTail | kSyllable;
    unsigned before = traits(*first);
    if (before & kAlone) return first + 1 + (*first == '\r' && first + 1 != last && first[1] == '\n');
    bool in_picture = before & kPicture, joined = false, in_conjunct = before & kConsonant, linked = false;
    while (++first != last) {
        const unsigned next = traits(*first), jamo = next & kHangul;
        const bool continues_hangul = (before & kHangul) == kTakesVowel ? jamo && jamo != kTakesTail
                                      : jamo == kTakesTail              ? (before & kTakesTail) != 0
                                                           : jamo == (kTakesVowel | kTakesTail) && before & kTakesVowel;
        const bool continues = next & kExtending || before & kLeading || continues_hangul ||
                               (joined && next & kPicture) || (linked && next & kConsonant);
        if (next & kAlone || !continues) break;
        joined = in_picture && *first == 0x200D;
        in_picture = next & kPicture || (in_picture && next & kInPicture);
        in_conjunct = next & kConsonant || (in_conjunct && next & kInConjunct);
        linked = in_conjunct && !(next & kConsonant) && (linked || next & kLinker);
        before = next;
    }
    return first;
}

}  // namespace tokembed
