// The normalising steps that turn characters into others, done literally, with the reference's alignments.
#pragma once

#include <memory>
#include <vector>

#include "text/character_map.hpp"

namespace tokembed {

struct CharacterStep {
    enum class Kind { nfc, nfd, nfkc, nfkd, strip_accents, lower_case, map } kind;
    std::shared_ptr<const CharacterMap> map;
};

// Holds a stretch of text, and room to work on it.
class Rewriter {
public:
    void clear() {
        codes.clear();
        origins.clear();
    }
    void push(char32_t code, uint32_t origin) {
        codes.push_back(code);
        origins.push_back(origin);
    }

    void apply(const CharacterStep& step);

    // True if `step` gives the same for `code` whatever such characters lie around it.
    static bool stands_alone(const CharacterStep& step, char32_t code);

    std::vector<char32_t> codes;
    std::vector<uint32_t> origins;

private:
    // A new character takes the origin of the next old one, and uses up this many. With none it repeats the last.
    struct Part {
        char32_t code;
        uint32_t uses;
        uint32_t rank;
    };

    void decompose(bool compatibly);
    void compose();
    size_t replace(const CharacterMap& map);
    void deal(size_t next);

    std::vector<Part> parts_;
    std::vector<uint32_t> dealt_;
};

}  // namespace tokembed
