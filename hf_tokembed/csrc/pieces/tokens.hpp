// The seam between pieces and rows: the tokens of many texts in flat arrays, with no special tokens or padding.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "buffer.hpp"
#include "text/tag_pairing.hpp"

namespace tokembed {

constexpr int32_t kNoWord = -1;
constexpr int32_t kNoSurface = -1;

// Where a token came from. `start` and `end` are positions until its text is finished, and offsets after.
struct Place {
    uint32_t start, end;
    int32_t word;
    int32_t surface;
};

// A token's text, kept where it differs from the vocabulary's: an added token that took whitespace with it,
// or Unigram's unknown one. It is empty where only the other fields matter.
struct Surface {
    std::string text;
    uint32_t first_space = 0;  // how far its start moves back when it comes first in a window
    uint32_t lone_space = 0;   // and its end, if trimming left it empty: a lone space is still trimmed, from its end
};

// With tag tokens, `begin` and `end` are the opener's and the closer's index. Without, the tokens are [begin, end).
struct TagSpan {
    static constexpr uint32_t kUnset = 0xFFFFFFFF;
    uint32_t begin = kUnset, end = kUnset;
    uint32_t tag = 0;
};

// A token that was cut out of the text before the rest was split. A joint parts the text too, but gives no token.
// Nor does an `end`, which comes after each of several texts that are split together.
struct Cut {
    enum class Kind : uint8_t { word, opener, closer, stray_closer, joint, end };
    int32_t id;
    uint32_t start, end;
    Kind kind;
    int32_t link;  // a word's surface, or a tag's span
};

inline Cut::Kind cut_kind(const Edge& edge) {
    if (edge.kind == Edge::Kind::stray_closer) return Cut::Kind::stray_closer;
    return edge.opens() ? Cut::Kind::opener : Cut::Kind::closer;
}

// One text's tokens [first, last), and its spans.
struct Sequence {
    uint32_t first, last;
    uint32_t first_span, last_span;

    uint32_t size() const { return last - first; }
};

struct Tokens {
    bool aligned = false;
    Buffer<int32_t> ids;
    Buffer<Place> places;    // beside `ids`, if aligned
    Buffer<int32_t> labels;  // beside `ids`, if the call has any
    Buffer<int32_t> roles;   // beside `ids`, for chats that are asked for them
    std::vector<Surface> surfaces;
    int32_t spaces[2][4] = {};   // the shared ones, each plus one
    std::vector<TagSpan> spans;  // in the order of their openers
    int32_t words = 0;           // seen so far in the latest text
    Buffer<uint32_t> text_ends;  // of the texts that were last split together

    uint32_t size() const { return static_cast<uint32_t>(ids.size()); }

    void keep_first(uint32_t count) {
        ids.resize(count);
        if (aligned) places.resize(count);
        if (labels.size()) labels.resize(count);
        if (roles.size()) roles.resize(count);
    }

    // Ends the latest sequence. Its spans that were never reached, or never closed, end with it.
    Sequence finish(uint32_t first, uint32_t first_span) {
        for (size_t i = first_span; i < spans.size(); ++i) {
            spans[i].begin = std::min(spans[i].begin, size());
            spans[i].end = std::min(spans[i].end, size());
        }
        return {first, size(), first_span, static_cast<uint32_t>(spans.size())};
    }

    int32_t add_surface(std::string text) {
        surfaces.push_back({std::move(text)});
        return static_cast<int32_t>(surfaces.size() - 1);
    }

    // Many tokens lose a leading space, so those without a text of their own share a few surfaces.
    void note_first_space(Place& place, uint32_t size, bool is_lone) {
        if (place.surface == kNoSurface) {
            int32_t& shared = spaces[is_lone][size - 1];
            if (!shared) shared = add_surface("") + 1;
            place.surface = shared - 1;
        }
        surfaces[static_cast<size_t>(place.surface)].first_space = size;
        surfaces[static_cast<size_t>(place.surface)].lone_space = is_lone ? size : 0;
    }

    void push(const Cut& cut) {
        if (cut.kind == Cut::Kind::joint) return;
        if (cut.kind == Cut::Kind::end) {
            words = 0;
            return text_ends.push(size());
        }
        if (cut.kind == Cut::Kind::opener) spans[static_cast<size_t>(cut.link)].begin = size();
        if (cut.kind == Cut::Kind::closer) spans[static_cast<size_t>(cut.link)].end = size();
        ids.push(cut.id);
        if (!aligned) return;
        places.push(cut.kind == Cut::Kind::word ? Place{cut.start, cut.end, words++, cut.link}
                                                : Place{cut.start, cut.end, kNoWord, kNoSurface});
    }
};

}  // namespace tokembed
