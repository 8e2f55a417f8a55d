// The texts of one call. They point into memory that the caller keeps alive and unchanged.
#pragma once

#include <vector>

#include "errors.hpp"
#include "text/text.hpp"

namespace tokembed {

// A tag over the characters [start, end) of a text.
struct CharSpan {
    int64_t start, end;
    uint32_t tag;
};

// One sequence: a text, or the words of one that comes already split.
struct Source {
    const Text* texts = nullptr;
    size_t count = 0;
    bool split_into_words = false;
    const std::vector<CharSpan>* spans = nullptr;  // given these, the text is not searched for tags

    uint64_t size() const {
        uint64_t total = 0;
        for (size_t i = 0; i < count; ++i) total += texts[i].size;
        return total;
    }
};

// The first or the second sequence of every sample.
struct InputColumn {
    std::vector<Text> texts;
    std::vector<size_t> word_ends;  // if split into words: where each sample's words end in `texts`
    std::vector<bool> absent;       // empty if every sample has this sequence

    // Appends `count` strings of an Arrow array. The offsets are not trusted.
    template <class Offset>
    void append_arrow(std::string_view offsets, std::string_view data, size_t first, size_t count) {
        if (count == 0) return;
        const size_t entries = offsets.size() / sizeof(Offset);
        if (first >= entries || count >= entries - first) throw InputError("the Arrow array has too few offsets.");
        for (size_t i = first; i < first + count; ++i) {
            const auto start = load<Offset>(offsets.data() + i * sizeof(Offset));
            const auto end = load<Offset>(offsets.data() + (i + 1) * sizeof(Offset));
            const auto row = static_cast<int64_t>(texts.size());
            if (start < 0 || end < start || static_cast<uint64_t>(end) > data.size()) {
                throw InputError("the Arrow array is damaged: its offsets point outside its data.", row);
            }
            check_text_size(static_cast<uint64_t>(end - start), row);
            texts.push_back(Text::of_utf8(data.substr(static_cast<size_t>(start), static_cast<size_t>(end - start))));
        }
    }
};

struct Inputs {
    InputColumn columns[2];
    bool split_into_words = false;
    std::vector<std::vector<CharSpan>> spans;  // empty, or a list for each sample's first text

    size_t count(int side) const {
        return split_into_words ? columns[side].word_ends.size() : columns[side].texts.size();
    }
    size_t size() const { return count(0); }

    bool is_pair(size_t sample) const {
        return sample < count(1) && (columns[1].absent.empty() || !columns[1].absent[sample]);
    }

    Source source(size_t sample, int side) const {
        const InputColumn& column = columns[side];
        if (!split_into_words)
            return {&column.texts[sample], 1, false, side == 0 && !spans.empty() ? &spans[sample] : nullptr};
        const size_t first = sample ? column.word_ends[sample - 1] : 0;
        return {column.texts.data() + first, column.word_ends[sample] - first, true, nullptr};
    }
};

}  // namespace tokembed
