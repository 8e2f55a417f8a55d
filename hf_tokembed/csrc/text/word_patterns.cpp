#include "text/word_patterns.hpp"

#include "text/text.hpp"

namespace tokembed {
namespace {

using namespace unicode;

// Each method takes a position, and returns where its match ends. That is the same position if there is none.
struct Matcher {
    const WordPattern& pattern;
    const uint8_t *bytes, *classes;
    uint32_t size;

    bool is(uint32_t at, unsigned bits) const { return at < size && classes[at] & bits; }
    // To o200k, a mark is a letter and a symbol.
    bool is_symbol(uint32_t at) const { return at < size && (!(classes[at] & kNotSymbol) || classes[at] & kMarking); }

    uint32_t character(uint32_t at) const { return run(at + 1, kLater); }
    uint32_t run(uint32_t at, unsigned bits) const {
        while (is(at, bits)) ++at;
        return at;
    }
    uint32_t symbols(uint32_t at) const {
        while (is_symbol(at)) ++at;
        return at;
    }

    uint32_t contraction(uint32_t at) const {
        if (size - at < 2 || bytes[at] != '\'') return at;
        const int fold = pattern.kind == WordPattern::Kind::gpt2 ? 0 : 0x20;
        const int first = bytes[at + 1] | fold, second = size - at > 2 ? bytes[at + 2] | fold : 0;
        if (first == 's' || first == 't' || first == 'm' || first == 'd') return at + 2;
        const bool is_long_s = fold && bytes[at + 1] == 0xC5 && bytes[at + 2] == 0xBF;
        const bool has_two = first == 'l' ? second == 'l' : (first == 'r' || first == 'v') && second == 'e';
        return is_long_s || has_two ? at + 3 : at;
    }

    // A run leaves its last character to the word that follows.
    uint32_t blanks(uint32_t at) const {
        const uint32_t end = run(at, kBlank);
        for (uint32_t last = end; pattern.kind != WordPattern::Kind::gpt2 && last > at; --last) {
            if (is(last - 1, kNewline)) return last;
        }
        uint32_t last = end - 1;
        while (is(last, kLater)) --last;
        return end == size || last == at ? end : last;
    }

    uint32_t gpt2(uint32_t at) const {
        if (const uint32_t end = contraction(at); end > at) return end;
        const uint32_t first = at + (bytes[at] == ' ');
        if (is(first, kLetter)) return run(first, kLetter);
        if (is(first, kDigit)) return run(first, kDigit);
        return is_symbol(first) ? symbols(first) : blanks(at);
    }

    // Any capitals and then small letters, where letters without case count as either.
    uint32_t ending_small(uint32_t at) const {
        uint32_t end = run(at, kCapital);
        if (is(end, kSmall)) return run(end, kSmall);
        while (end > at && !is(end - 1, kSmall)) --end;
        return end;
    }

    uint32_t letters(uint32_t at) const {
        const bool may_lead = !is(at, kLetter | kDigit | kNewline) || is(at, kMarking);
        const uint32_t first = may_lead ? character(at) : at;
        if (pattern.kind == WordPattern::Kind::llama3) {
            const uint32_t end = contraction(at);
            return end == at && is(first, kLetter) ? run(first, kLetter) : end;
        }
        if (const uint32_t end = ending_small(first); end > first) return contraction(end);
        if (is(at, kMarking)) return contraction(first);
        return is(first, kCapital) ? contraction(run(first, kCapital)) : at;
    }

    uint32_t later_patterns(uint32_t at) const {
        if (const uint32_t end = letters(at); end > at) return end;
        if (is(at, kDigit)) {
            for (uint32_t count = 0; count < pattern.digits && is(at, kDigit); ++count) at = character(at);
            return at;
        }
        const uint32_t first = at + (bytes[at] == ' ');
        if (!is_symbol(first)) return blanks(at);
        const bool takes_slashes = pattern.kind == WordPattern::Kind::o200k;
        uint32_t end = symbols(first);
        while (is(end, kNewline) || (takes_slashes && end < size && bytes[end] == '/')) ++end;
        return end;
    }
};

}  // namespace

uint32_t word_end(const WordPattern& pattern, const uint8_t* bytes, const uint8_t* classes, uint32_t at,
                  uint32_t size) {
    const Matcher matcher{pattern, bytes, classes, size};
    return pattern.kind == WordPattern::Kind::gpt2 ? matcher.gpt2(at) : matcher.later_patterns(at);
}

size_t find_pattern_words(const WordPattern& pattern, const uint8_t* bytes, uint32_t size, uint8_t* classes,
                          uint32_t* starts) {
    for (uint32_t at = 0; at < size;) {
        const Char c = read_utf8(bytes + at, size - at);
        const uint8_t found = unicode::classes()[c.code] == kMarking ? mark_class(pattern) : unicode::classes()[c.code];
        classes[at] = found;
        std::memset(classes + at + 1, found | kLater, c.width - 1);
        at += c.width;
    }
    size_t count = 0;
    for (uint32_t at = 0; at < size; at = word_end(pattern, bytes, classes, at, size)) starts[count++] = at;
    starts[count] = size;
    return count;
}

size_t find_spaced_words(const Spacing& spacing, const uint8_t* bytes, uint32_t size, uint32_t* starts,
                         uint32_t* ends) {
    const auto is_ink = [&](uint32_t at) {
        return at < size && bytes[at] != ' ' && bytes[at] - 9u > 4 && bytes[at] != kWrittenSign;
    };
    const auto is_change = [&](uint32_t at) {
        return (kAsciiLetters.has(bytes[at - 1]) && spacing.apart.has(bytes[at])) ||
               (spacing.apart.has(bytes[at - 1]) && kAsciiLetters.has(bytes[at]));
    };
    size_t count = 0;
    for (uint32_t at = 0; at < size;) {
        const uint32_t start = at++;
        if (spacing.drops_blanks) {
            if (bytes[start] != kWrittenSign && !is_ink(start) && !is_ink(at)) continue;
            while (is_ink(at) && !(is_ink(at - 1) && is_change(at))) ++at;
        } else {
            while (at < size && !is_change(at) && (bytes[at] != ' ' || spacing.glued.has(bytes[at - 1]))) ++at;
        }
        starts[count] = start;
        ends[count++] = at;
    }
    return count;
}

}  // namespace tokembed
