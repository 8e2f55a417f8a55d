// The texts of one call. They point into memory that the caller keeps alive and unchanged.
#pragma once

#include <string>
#include <vector>

#include "errors.hpp"
#include "text/text.hpp"

namespace tokembed {

// The characters [start, end) of a sample's text number `text`.
struct CharSpan {
    int64_t start, end;
    uint32_t label;  // the index of a tag, or of a Label
    uint32_t text = 0;
    uint32_t order = 0;  // among the sample's spans as they were given
};

inline std::string describe(const CharSpan& span, const std::string& name) {
    return "(" + std::to_string(span.start) + ", " + std::to_string(span.end) + (name.empty() ? "" : ", " + name) +
           (span.text ? ", " + std::to_string(span.text) : "") + ")";
}

inline void check_span(const CharSpan& span, const std::string& name, int64_t length, bool has_neighbours) {
    if (0 <= span.start && span.start <= span.end && span.end <= length) return;
    throw InputError("the span " + describe(span, name) + " does not lie in its text. Give 0 <= start <= end <= " +
                     std::to_string(length) + ", counting characters." +
                     (has_neighbours ? " Each text of the row counts from 0, so give a span in another one that text's "
                                       "number, as its fourth item or its \"segment\"."
                                     : ""));
}

struct SpanRange {
    const CharSpan *first = nullptr, *last = nullptr;

    const CharSpan* begin() const { return first; }
    const CharSpan* end() const { return last; }
    size_t size() const { return static_cast<size_t>(last - first); }
    bool empty() const { return first == last; }
};

// The label that losses leave out.
constexpr int32_t kIgnored = -100;

// The ids of one name, by where in a span a token lies.
struct Label {
    static constexpr int32_t kMissing = -1;
    std::string name;
    int32_t first, inside, last, only;
};

// One argument's spans, for every sample.
struct SpanTable {
    bool given = false;
    std::vector<CharSpan> spans;  // by sample, and within that by text
    std::vector<size_t> ends;     // of each sample's
    std::vector<Label> labels;
    int32_t outside = 0;  // the id of the label "O", or for answers that of the classification token

    // Makes the spans that were pushed since the last call those of the next sample.
    void end_sample() {
        const auto first = spans.begin() + static_cast<ptrdiff_t>(ends.empty() ? 0 : ends.back());
        for (auto span = first; span != spans.end(); ++span) span->order = static_cast<uint32_t>(span - first);
        if (!std::is_sorted(first, spans.end(), by_text)) std::stable_sort(first, spans.end(), by_text);
        ends.push_back(spans.size());
        given = true;
    }

    SpanRange of(size_t sample) const {
        if (!given) return {};
        return {spans.data() + (sample ? ends[sample - 1] : 0), spans.data() + ends[sample]};
    }
    SpanRange of(size_t sample, size_t text) const {
        const SpanRange all = of(sample);
        const CharSpan key{0, 0, 0, static_cast<uint32_t>(text)};
        const auto [first, last] = std::equal_range(all.first, all.last, key, by_text);
        return {first, last};
    }

private:
    static bool by_text(const CharSpan& a, const CharSpan& b) { return a.text < b.text; }
};

// One sequence: a text, or the words of one that comes already split.
struct Source {
    const Text* texts = nullptr;
    size_t count = 0;
    bool split_into_words = false;
    bool has_spans = false;  // its tags are given, so it is not searched for any
    SpanRange spans{};
    bool has_neighbours = false;  // if so: its sample has other texts
    SpanRange breaks{};      // empty spans, which ascend. No token reaches across one, so a special token stays text
    bool continues = false;  // it follows a break, and so takes no space before it

    uint64_t size() const {
        uint64_t total = 0;
        for (size_t i = 0; i < count; ++i) total += texts[i].size;
        return total;
    }
};

// The first or the second sequence of every sample, or else all the segments of each in turn.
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
    bool segmented = false;
    std::vector<size_t> segment_ends;  // if so: where each sample's sequences end in the first column
    bool in_step = false;              // and row j holds window j of each, in place of every window meeting every other
    SpanTable tags, label_spans, target_spans;
    SpanTable word_labels;   // an entry for each word of a sample's first sequence
    SpanTable answer_spans;  // only a sample's first is learned
    // For chats, which are one text each. A role's span is empty, and the role lasts until the next.
    SpanTable trained_spans, role_spans, breaks;

    size_t count(int column) const {
        return split_into_words ? columns[column].word_ends.size() : columns[column].texts.size();
    }
    size_t size() const { return segmented ? segment_ends.size() : count(0); }
    bool has_labels() const { return label_spans.given || word_labels.given || trained_spans.given; }
    bool has_turns() const { return trained_spans.given || role_spans.given; }
    bool needs_places() const { return has_labels() || has_turns() || target_spans.given || answer_spans.given; }
    // Each sample is one text, and nothing is given beside it.
    bool are_bare_texts() const {
        return !split_into_words && !segmented && count(1) == 0 && !tags.given && !breaks.given && !needs_places();
    }

    size_t sequences(size_t sample) const {
        if (segmented) return segment_ends[sample] - first_segment(sample);
        return size_t{1} + (sample < count(1) && (columns[1].absent.empty() || !columns[1].absent[sample]));
    }

    Source source(size_t sample, size_t text) const {
        const InputColumn& column = columns[segmented ? 0 : text];
        const size_t index = segmented ? first_segment(sample) + text : sample;
        if (split_into_words) {
            const size_t first = index ? column.word_ends[index - 1] : 0;
            return {column.texts.data() + first, column.word_ends[index] - first, true};
        }
        if (!tags.given) return {&column.texts[index], 1, false, false, {}, false, breaks.of(sample)};
        // The second text of a pair is searched for markup unless a span lies in it.
        const SpanRange spans = tags.of(sample, text);
        return {&column.texts[index], 1, false, text == 0 || segmented || !spans.empty(), spans, sequences(sample) > 1,
                breaks.of(sample)};
    }

private:
    size_t first_segment(size_t sample) const { return sample ? segment_ends[sample - 1] : 0; }
};

}  // namespace tokembed
