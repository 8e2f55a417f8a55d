// Recognises one declared tag in text: <X>, <X a="1">, <X/> or </X>.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "spec.hpp"
#include "text/text.hpp"
#include "text/trie.hpp"

namespace tokembed {

struct Markup {
    uint32_t tag;  // its index among the declared tags
    uint32_t end;
    bool opens, closes;
};

class TagSyntax {
public:
    explicit TagSyntax(const std::vector<Tag>& tags);

    // `position` is that of a '<'.
    std::optional<Markup> parse(const Text& text, uint32_t position) const;

private:
    template <Encoding E>
    std::optional<Markup> parse_as(const Text& text, uint32_t position) const;
    template <Encoding E, bool Folded>
    int32_t read_name(const Text& text, uint32_t& position) const;

    Trie names_;  // as declared under the first root, and in lower case under the second
};

// Calls `found` with the name and the markup of whatever would be a tag if its name were declared.
void for_each_markup(const Text& text, const std::function<void(const std::string&, const Markup&)>& found);

}  // namespace tokembed
