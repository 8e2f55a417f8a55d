// Tokens as the scanner leaves them: those of many texts in flat arrays, with no special tokens or padding.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "buffer.hpp"

namespace tokembed {

constexpr int32_t kNoWord = -1;
constexpr int32_t kNoSurface = -1;

// Where a token came from. `start` and `end` are positions until its text is finished, and offsets after.
struct Place {
    uint32_t start, end;
    int32_t word;
    int32_t surface;
};

// A token's text, kept where it differs from the vocabulary's: an added token that took whitespace with it.
struct Surface {
    std::string text;
    uint32_t first_space = 0;  // how far its start moves back when it comes first in a window
};

// With tag tokens, `begin` and `end` are the opener's and the closer's index. Without, the tokens are [begin, end).
struct TagSpan {
    static constexpr uint32_t kUnset = 0xFFFFFFFF;
    uint32_t begin = kUnset, end = kUnset;
    uint32_t tag = 0;
};

// A token that was cut out of the text before the rest was split.
struct Cut {
    enum class Kind : uint8_t { word, opener, closer, stray_closer };
    int32_t id;
    uint32_t start, end;
    Kind kind;
    int32_t link;  // a word's surface, or a tag's span
};

struct Tokens {
    bool aligned = false;
    Buffer<int32_t> ids;
    Buffer<Place> places;  // beside `ids`, if aligned
    std::vector<Surface> surfaces;
    std::vector<TagSpan> spans;  // of the latest text alone, in the order of their openers
    int32_t words = 0;           // seen so far in that text

    uint32_t size() const { return static_cast<uint32_t>(ids.size()); }

    void keep_first(uint32_t count) {
        ids.resize(count);
        if (aligned) places.resize(count);
    }

    int32_t add_surface(std::string text) {
        surfaces.push_back({std::move(text)});
        return static_cast<int32_t>(surfaces.size() - 1);
    }

    void push(const Cut& cut) {
        if (cut.kind == Cut::Kind::opener) spans[static_cast<size_t>(cut.link)].begin = size();
        if (cut.kind == Cut::Kind::closer) spans[static_cast<size_t>(cut.link)].end = size();
        ids.push(cut.id);
        if (!aligned) return;
        places.push(cut.kind == Cut::Kind::word ? Place{cut.start, cut.end, words++, cut.link}
                                                : Place{cut.start, cut.end, kNoWord, kNoSurface});
    }
};

}  // namespace tokembed
