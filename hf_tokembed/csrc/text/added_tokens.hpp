// Matches added tokens, in source text or in normalised text, by the reference's rules.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "spec.hpp"
#include "text/normal_form.hpp"
#include "text/trie.hpp"
#include "text/unicode.hpp"

namespace tokembed {

struct AddedMatch {
    const AddedToken* token = nullptr;  // null if nothing is to be cut here
    uint32_t start = 0, end = 0;        // with the whitespace that the token takes
    uint32_t resume = 0;                // where the search goes on; 0 if no token starts here
    bool widened = false;
};

class AddedTokens {
public:
    struct Pattern {
        AddedToken token;
        std::vector<uint32_t> labels;  // code points of source text, or bytes of normalised text
        bool blank;                    // it is nothing but whitespace
    };

    explicit AddedTokens(std::vector<Pattern> patterns)
        : patterns_(std::move(patterns)), trie_(patterns_.size(), [&](auto&& add) {
              for (size_t i = 0; i < patterns_.size(); ++i)
                  add(Trie::root(), patterns_[i].labels, static_cast<int32_t>(i));
          }) {
        for (const Pattern& pattern : patterns_) longest_ = std::max(longest_, pattern.labels.size());
    }

    const std::vector<Pattern>& patterns() const { return patterns_; }
    size_t longest() const { return longest_; }

    // The longest token at `position` of text[floor, wall). Text before `taken` belongs to earlier tokens.
    // A token that its flags turn down still hides the shorter ones inside it.
    template <class View>
    AddedMatch match(const View& text, uint32_t floor, uint32_t taken, uint32_t position, uint32_t wall,
                     bool split_special) const {
        const Pattern* pattern = nullptr;
        uint32_t end = 0;
        Trie::Cursor cursor = Trie::root();
        for (uint32_t at = position; at < wall;) {
            const Char label = label_at(text, at);
            if (!trie_.step(cursor, label.code)) break;
            at += label.width;
            if (cursor.value == Trie::kNone) continue;
            pattern = &patterns_[static_cast<size_t>(cursor.value)];
            end = at;
        }
        if (!pattern) return {};

        const AddedToken& token = pattern->token;
        AddedMatch found{nullptr, position, end, end, false};
        if (split_special && token.special) return found;
        if (token.single_word && ((position > floor && unicode::has(text.before(position).code, unicode::kWord)) ||
                                  (end < wall && unicode::has(text.at(end).code, unicode::kWord)))) {
            return found;
        }
        if (token.lstrip) {
            while (found.start > taken && is_space(text.before(found.start)))
                found.start -= text.before(found.start).width;
            found.start = std::max(found.start, taken);
        }
        if (token.rstrip) {
            while (found.end < wall && is_space(text.at(found.end))) found.end += text.at(found.end).width;
            // The reference would match such a token again at every space that it has just taken.
            if (pattern->blank) found.resume = found.end;
        }
        found.widened = found.start != position || found.end != end;
        if (found.start < found.end) found.token = &token;
        return found;
    }

private:
    static bool is_space(Char c) { return unicode::has(c.code, unicode::kSpace); }
    static Char label_at(const Text& text, uint32_t position) { return text.at(position); }
    static Char label_at(const NormalText& text, uint32_t position) { return {text.bytes[position], 1}; }

    std::vector<Pattern> patterns_;
    Trie trie_;
    size_t longest_ = 0;
};

template <class View>
std::string to_utf8(const View& text, uint32_t start, uint32_t end) {
    std::string out;
    for (; start < end; start += text.at(start).width) append_utf8(out, text.at(start).code);
    return out;
}

template <class View>
std::vector<uint32_t> code_points(const View& text) {
    std::vector<uint32_t> codes;
    for (uint32_t at = 0; at < text.size; at += text.at(at).width) codes.push_back(text.at(at).code);
    return codes;
}

inline bool all_spaces(const std::vector<uint32_t>& codes) {
    return std::all_of(codes.begin(), codes.end(), [](uint32_t code) { return unicode::has(code, unicode::kSpace); });
}

}  // namespace tokembed
