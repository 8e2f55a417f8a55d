// SentencePiece's precompiled character map: a double-array trie over UTF-8, then the replacements, each ended by zero.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tokembed {

class CharacterMap {
public:
    // Throws InputError if `data` is malformed. Whatever it accepts is safe to search.
    explicit CharacterMap(std::string_view data);

    // The replacement of the shortest prefix of `bytes` that has one.
    std::optional<std::string_view> find(const uint8_t* bytes, size_t size) const;

private:
    std::vector<uint32_t> units_;
    std::string replacements_;
};

// Where the grapheme that starts at `first` ends.
const char32_t* grapheme_end(const char32_t* first, const char32_t* last);

}  // namespace tokembed
