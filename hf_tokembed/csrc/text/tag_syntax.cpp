#include "text/tag_syntax.hpp"

#include <map>

#include "text/added_tokens.hpp"
#include "text/unicode.hpp"

namespace tokembed {
namespace {

char32_t fold(char32_t code) {
    if (code < 0x80) return code >= 'A' && code <= 'Z' ? code | 0x20 : code;
    char32_t lower[unicode::kMaxLowerCase];
    unicode::lower_case(code, lower);
    return lower[0] == U'\u03C2' ? U'\u03C3' : lower[0];  // both small sigmas have one capital
}

bool is_blank(char32_t code) { return code == ' ' || (code >= '\t' && code <= '\r'); }

bool ends_name(char32_t code) { return code == '>' || code == '/' || is_blank(code); }

Trie index_names(const std::vector<Tag>& tags) {
    std::vector<std::vector<uint32_t>> names;
    std::map<std::vector<uint32_t>, int32_t> folded;
    for (const Tag& tag : tags) {
        std::vector<uint32_t> name = names.emplace_back(code_points(Text::of_utf8(tag.name)));
        for (uint32_t& code : name) code = fold(code);
        const auto [entry, alone] = folded.emplace(name, static_cast<int32_t>(names.size() - 1));
        if (!alone) entry->second = Trie::kNone;  // names that differ only in case must be written exactly
    }
    return Trie(4 * tags.size(), [&](auto&& add) {
        for (size_t i = 0; i < names.size(); ++i) add(Trie::root(), names[i], static_cast<int32_t>(i));
        for (const auto& [name, tag] : folded) add(Trie::root(true), name, tag);
    });
}

// `position` is that of the blank, slash or bracket that ends a name.
template <Encoding E>
std::optional<Markup> after_name(const Text& text, uint32_t position, uint32_t tag, bool closer) {
    const Unit<E>* units = text.units<E>();
    if (units[position] == '/' && (position + 1 == text.size || units[position + 1] != '>')) return std::nullopt;

    // Failed attempts cost linear time in all. A quote swaps two of the three states below, so attempts in
    // different states never meet, and the '<' that starts one ends any that is outside quotes: at most three
    // cross any position.
    char32_t quote = 0;
    for (; position < text.size; ++position) {
        const char32_t unit = units[position];
        if (quote) {
            if (unit == quote) quote = 0;
        } else if (unit == '>') {
            return Markup{tag, position + 1, !closer, closer || units[position - 1] == '/'};
        } else if (unit == '<' || (closer && !is_blank(unit))) {
            break;
        } else if (unit == '"' || unit == '\'') {
            quote = unit;
        }
    }
    return std::nullopt;
}

}  // namespace

TagSyntax::TagSyntax(const std::vector<Tag>& tags) : names_(index_names(tags)) {}

template <Encoding E, bool Folded>
int32_t TagSyntax::read_name(const Text& text, uint32_t& position) const {
    Trie::Cursor cursor = Trie::root(Folded);
    for (uint32_t at = position; at < text.size;) {
        const Char c = text.raw_at<E>(at);
        if (ends_name(c.code)) {
            if (cursor.value != Trie::kNone) position = at;
            return cursor.value;
        }
        if (!names_.step(cursor, Folded ? fold(c.code) : c.code)) break;
        at += c.width;
    }
    return Trie::kNone;
}

template <Encoding E>
std::optional<Markup> TagSyntax::parse_as(const Text& text, uint32_t position) const {
    const Unit<E>* units = text.units<E>();
    const bool closer = ++position < text.size && units[position] == '/';
    position += closer;
    int32_t found = read_name<E, false>(text, position);
    if (found == Trie::kNone) found = read_name<E, true>(text, position);
    if (found == Trie::kNone) return std::nullopt;
    const auto tag = static_cast<uint32_t>(found);
    return after_name<E>(text, position, tag, closer);
}

std::optional<Markup> TagSyntax::parse(const Text& text, uint32_t position) const {
    return text.dispatch([&](auto e) { return parse_as<e()>(text, position); });
}

void for_each_markup(const Text& text, const std::function<void(const std::string&, const Markup&)>& found) {
    text.dispatch([&](auto e) {
        const auto* units = text.units<e()>();
        const auto in_name = [](char32_t code) {
            return !ends_name(code) && code != '<' && code != '"' && code != '\'' && code != '=';
        };
        for (uint32_t at = 0; at < text.size;) {
            if (units[at++] != '<') continue;
            const bool closer = at < text.size && units[at] == '/';
            const uint32_t name = at += closer;
            while (at < text.size && in_name(units[at])) ++at;
            if (at == name || at == text.size || !ends_name(units[at])) continue;
            if (const std::optional<Markup> markup = after_name<e()>(text, at, 0, closer)) {
                found(to_utf8(text, name, at), *markup);
                at = markup->end;
            }
        }
    });
}

}  // namespace tokembed
