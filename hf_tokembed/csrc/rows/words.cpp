#include "rows/words.hpp"

#include "pieces/plain_text.hpp"

namespace tokembed {
namespace {

using unicode::kMark, unicode::kSpace, unicode::kSymbol, unicode::kUnspaced;

// What stands at an offset where no character starts. The second is for offsets that count bytes.
constexpr char32_t kMarkup = 0x110000, kRestOfCharacter = 0x110001;

bool is_character(char32_t code) { return code < kMarkup; }
template <Encoding E>
char32_t* widen(const Text text, char32_t* out) {
    for (uint32_t at = 0; at < text.size;) {
        const Char c = text.raw_at<E>(at);
        *out++ = is_surrogate(c.code) ? kReplacement : c.code;
        at += c.width;
    }
    return out;
}

bool is_apostrophe(char32_t code) { return code == '\'' || code == U'\u2019'; }

}  // namespace

void Words::read(const Source& source, const Sequence& sequence, const Tokens& tokens) {
    sequence_ = sequence;
    tokens_ = &tokens;
    read_characters(source);
    find_starts();
}

void Words::read_characters(const Source& source) {
    const Text text = source.texts[0];
    Ruler ruler(text, options_.byte_offsets);
    codes_.resize(0);
    char32_t* out = codes_.spare(options_.byte_offsets ? ruler.measure(text.size) : text.size);
    if (options_.byte_offsets) {
        for (uint32_t at = 0; at < text.size; at += text.at(at).width) {
            *out++ = text.at(at).code;
            out = std::fill_n(out, ruler.size_of(text.at(at)) - 1, kRestOfCharacter);
        }
    } else {
        out = text.dispatch([&](auto e) { return widen<e()>(text, out); });
    }
    codes_.end_at(out);
    pulse_.beat(text.size);
    if (!engine_.finds_tags(source, options_)) return;
    for (MarkupSearch search(engine_, text, 0, pulse_); search.next();) {
        char32_t* const start = codes_.data() + ruler.measure(search.start);
        std::fill(start, codes_.data() + ruler.measure(search.markup.end), kMarkup);
    }
}

void Words::find_starts() {
    Ink* inks = inks_.spare(sequence_.size());
    uint32_t* starts = starts_.spare(sequence_.size());
    // A WordPieceTokenizer's pieces hold no whitespace, and to a character tokenizer it is text like any other.
    const bool trims = !engine_.spec.tags_split_tokens();
    Place previous{~0u, ~0u, kNoWord, kNoSurface};
    uint32_t reach = 0;
    bool follows_lone_space = false;
    const int32_t* const ids = tokens_->ids.data();
    const Place* const places = tokens_->places.data();
    for (uint32_t i = sequence_.first, last = sequence_.last; i < last; ++i) {
        uint32_t& start = *starts++ = kNoStart;
        Ink& ink = *inks++ = {};
        if (engine_.is_tag(ids[i])) continue;
        const Place place = places[i];
        ink = trims ? trimmed(place, previous.end) : Ink{place.start, place.end};
        const bool is_own_start = place.word != previous.word && place.word != kNoWord;
        previous = place;
        if (ink.empty() || place.word == kNoWord) {
            follows_lone_space = is_own_start;
            if (is_own_start) start = ink.start;
            continue;
        }
        // A word's first piece may be its leading space alone. Classifiers read the word's label there.
        if (ink.start >= reach && !continues_character(ink.start) &&
            (is_own_start || (!follows_lone_space && breaks_at(ink.start)))) {
            start = ink.start;
        } else if (Ink rest = ink; trims) {
            take_word(rest);
            if (!rest.empty()) start = rest.start;
        }
        follows_lone_space = false;
        reach = std::max(reach, ink.end);
    }
}

// `floor` is where the token before it ends.
Ink Words::trimmed(const Place& place, uint32_t floor) const {
    Ink ink{place.start, place.end};
    if (engine_.spec.keep_first_space && ink.start > floor) {
        // Trimming the space that the library put in after an added token also takes the first character.
        const uint32_t taken = before(ink.start, 0);
        if (taken >= floor && !has(taken, kSpace)) ink.start = taken;
    }
    return without_whitespace(ink);
}

Ink Words::without_whitespace(Ink ink) const {
    while (!ink.empty() && has(ink.start, kSpace)) ink.start = after(ink.start, 0);
    while (!ink.empty() && has(before(ink.end, 0), kSpace)) ink.end = before(ink.end, 0);
    return ink;
}

bool Words::continues_character(uint32_t offset) const {
    return code(offset) >= 0x80 && has(offset, kMark) && !has(before(offset, 0), kSpace);
}

bool Words::breaks_at(uint32_t offset) const {
    if (has(before(offset, 0), kSpace)) return true;
    const uint32_t previous = before(offset, kMark);
    if (splits_unspaced_ && (has(previous, kUnspaced) || has(offset, kUnspaced))) return true;
    if (has(offset, kSymbol)) return !joins(offset) || is_possessive(offset);
    return has(previous, kSymbol) && !joins(previous);
}

// As in 3.14, don't, AT&T and x-ray.
bool Words::joins(uint32_t offset) const {
    const char32_t mark = code(offset);
    return (is_apostrophe(mark) || std::u32string_view(U".&@_-").find(mark) != std::u32string_view::npos) &&
           is_letter_or_digit(before(offset, kMark)) && is_letter_or_digit(after(offset, kMark));
}

bool Words::is_possessive(uint32_t offset) const {
    const uint32_t next = after(offset, kMark);
    return is_apostrophe(code(offset)) && (code(next) | 0x20) == 's' && !is_letter_or_digit(after(next, kMark));
}

std::vector<Word> Words::list() const {
    std::vector<Word> words;
    uint32_t first = sequence_.first;
    bool is_new = true;
    for (uint32_t i = sequence_.first; i < sequence_.last; ++i) {
        if (start_in(i) == ink(i).start) {
            first = i;
            is_new = true;
        }
        for (Ink rest = without_whitespace(ink(i)); !rest.empty(); first = i, is_new = !rest.empty()) {
            const Ink held = take_word(rest);
            if (is_new) words.push_back({first, i, held.start, 0});
            words.back().last = i + 1;
            if (held.end > words.back().end) words.back().end = past_marks(held.end);
        }
    }
    return words;
}

// Takes what comes before its first whitespace off `rest`, and that whitespace too.
Ink Words::take_word(Ink& rest) const {
    Ink word{rest.start, rest.start};
    for (; !rest.empty() && !has(rest.start, kSpace); rest.start = after(rest.start, 0)) word.end = past(rest.start);
    rest = without_whitespace(rest);
    return word;
}

uint32_t Words::past(uint32_t offset) const {
    do ++offset;
    while (code(offset) == kRestOfCharacter);
    return offset;
}

// A normaliser may leave marks out of a token's offsets.
uint32_t Words::past_marks(uint32_t end) const {
    for (uint32_t next = after(end - 1, 0); has(next, kMark); next = after(next, 0)) end = past(next);
    return end;
}

bool Words::has(uint32_t offset, unsigned properties) const {
    return is_character(code(offset)) && unicode::has(code(offset), properties);
}

bool Words::is_letter_or_digit(uint32_t offset) const { return has(offset, unicode::kWord) && !has(offset, kSymbol); }

// Before the first character, the offset wraps round, and so lies outside the text.
uint32_t Words::before(uint32_t offset, unsigned skipped) const {
    do --offset;
    while (!is_character(code(offset)) || has(offset, skipped));
    return offset;
}

uint32_t Words::after(uint32_t offset, unsigned skipped) const {
    do ++offset;
    while (!is_character(code(offset)) || has(offset, skipped));
    return offset;
}

}  // namespace tokembed
