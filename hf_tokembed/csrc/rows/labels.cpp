#include "rows/labels.hpp"

#include <map>

namespace tokembed {

Message covers_no_token(const char* kind, const CharSpan& span, const Label& label) {
    return std::string("the ") + kind + " span " + describe(span, label.name) +
           " covers no token: it is empty, or holds only whitespace or characters that the tokenizer drops. "
           "Correct its positions, or remove it.";
}

void Labeller::add(size_t sample, uint32_t text, const Sequence& sequence, Tokens& tokens, Target* targets,
                   Target& answer) {
    sample_ = sample;
    sequence_ = sequence;
    tokens_ = &tokens;
    if (inputs_.has_labels()) {
        std::fill_n(tokens.labels.spare(sequence.size()), sequence.size(), kIgnored);
        tokens.labels.resize(sequence.last);
    }
    const Source source = inputs_.source(sample, text);
    if (source.split_into_words) {
        if (text == 0) label_words(inputs_.word_labels.of(sample), source.count);
        return;
    }
    words_.read(source, sequence, tokens);
    read_text(source.texts[0]);
    if (inputs_.label_spans.given) label_spans(inputs_.label_spans.of(sample, text));
    for (const CharSpan& span : inputs_.target_spans.of(sample, text)) {
        const Label& label = inputs_.target_spans.labels[span.label];
        check(span, label);
        const auto [begin, end] = tokens_under(span);
        targets[span.order] = {begin, end, text, label.only};
    }
    for (const CharSpan& span : inputs_.answer_spans.of(sample, text)) {
        check(span, inputs_.answer_spans.labels[span.label]);
        const auto [begin, end] = tokens_under(span);
        if (span.order == 0) answer = {begin, end, text, 0};
    }
}

void Labeller::read_text(const Text& text) {
    length_ = options_.byte_offsets ? Ruler(text, false).measure(text.size) : words_.extent();
    bytes_.clear();
    Ruler ruler(text, true);
    for (uint32_t at = 0; options_.byte_offsets; at += text.at(at).width) {
        bytes_.push_back(ruler.measure(at));
        if (at == text.size) break;
    }
    coverage_.start(sequence_.first, sequence_.last);
    for (uint32_t i = sequence_.first; i < sequence_.last; ++i) {
        const Ink ink = words_.ink(i);
        if (!ink.empty()) coverage_.add(i, ink.start, ink.end);
    }
}

void Labeller::check(const CharSpan& span, const Label& label) const {
    check_span(span, label.name, length_, inputs_.sequences(sample_) > 1);
}

uint32_t Labeller::offset(int64_t character) const {
    return bytes_.empty() ? static_cast<uint32_t>(character) : bytes_[static_cast<size_t>(character)];
}

std::pair<uint32_t, uint32_t> Labeller::tokens_under(const CharSpan& span) const {
    const uint32_t begin = coverage_.begin(offset(span.start));
    return {begin, span.start == span.end ? begin : std::max(begin, coverage_.end(offset(span.end)))};
}

// The spans in the order of the text, none overlapping another.
std::vector<CharSpan> Labeller::apart(SpanRange given) const {
    const auto name = [&](const CharSpan& span) -> const std::string& {
        return inputs_.label_spans.labels[span.label].name;
    };
    for (const CharSpan& span : given) check(span, inputs_.label_spans.labels[span.label]);
    std::vector<CharSpan> spans(given.begin(), given.end());
    if (options_.longest_label_wins) {
        std::stable_sort(spans.begin(), spans.end(), [](const CharSpan& a, const CharSpan& b) {
            return a.end - a.start != b.end - b.start ? a.end - a.start > b.end - b.start : a.start < b.start;
        });
        std::map<int64_t, int64_t> start_by_end;
        const auto loses = [&](const CharSpan& span) {
            if (span.start == span.end) return false;
            const auto next = start_by_end.upper_bound(span.start);
            if (next != start_by_end.end() && next->second < span.end) return true;
            start_by_end[span.end] = span.start;
            return false;
        };
        spans.erase(std::remove_if(spans.begin(), spans.end(), loses), spans.end());
    }
    std::sort(spans.begin(), spans.end(), [](const CharSpan& a, const CharSpan& b) {
        return a.start != b.start ? a.start < b.start : a.order < b.order;
    });
    const CharSpan* latest = nullptr;
    for (const CharSpan& span : spans) {
        if (span.start == span.end) continue;
        if (latest && span.start < latest->end) {
            throw InputError(
                "the label spans " + describe(*latest, name(*latest)) + " and " + describe(span, name(span)) +
                " overlap, and a token takes one label. Remove one, or pass " + option("on_overlap", "longest") + ".");
        }
        latest = &span;
    }
    return spans;
}

void Labeller::label_spans(SpanRange given) {
    const auto [first, last] = std::make_pair(sequence_.first, sequence_.last);
    const int32_t outside = inputs_.label_spans.outside;
    std::vector<char> starts(last - first);
    const auto is_first_piece = [&, from = first](uint32_t token) -> char& { return starts[token - from]; };
    for (uint32_t i = first; i < last; ++i) {
        starts[i - first] = words_.starts_at(i);
        if (words_.starts_at(i) || (options_.label_all_tokens && is_text(i))) tokens_->labels[i] = outside;
    }

    uint32_t taken = first;
    for (const CharSpan& span : apart(given)) {
        const Label& label = inputs_.label_spans.labels[span.label];
        auto [begin, end] = tokens_under(span);
        if (begin == end) throw InputError(covers_no_token("label", span, label));
        // A token that ends one word and starts the next has the label of the next.
        if (end - begin > 1 && words_.starts_at(end - 1) && words_.start_in(end - 1) >= offset(span.end)) {
            do --end;
            while (is_blank(end - 1));
        }
        // A token that two spans share goes to the first.
        for (begin = std::max(begin, taken); begin < end && is_blank(begin);) ++begin;
        if (begin >= end) {
            if (options_.longest_label_wins) continue;
            throw InputError("the label span " + describe(span, label.name) +
                             " lies within a token of the span before it, and a token takes one label. Remove one, "
                             "or pass " +
                             option("on_overlap", "longest") + ", which drops such spans.");
        }
        // A word's first piece may be its leading space alone. Classifiers read the word's label there.
        for (uint32_t i = begin; !is_first_piece(begin) && i-- > taken && is_blank(i);) {
            if (is_text(i)) begin = i;
        }
        is_first_piece(begin) = true;
        uint32_t last_start = end - 1;
        while (!is_first_piece(last_start)) --last_start;
        set(begin, begin == last_start ? label.only : label.first, label);
        for (uint32_t i = begin + 1; i < end; ++i) {
            if (is_first_piece(i) || (options_.label_all_tokens && is_text(i))) {
                set(i, i == last_start ? label.last : label.inside, label);
            }
        }
        for (taken = end; end < last && !is_text(end);) ++end;
        if (end == last) continue;
        is_first_piece(end) = true;
        tokens_->labels[end] = outside;
    }
}

void Labeller::label_words(SpanRange words, size_t count) {
    if (words.size() != count) {
        throw InputError("there are " + std::to_string(count) + " words but " + std::to_string(words.size()) +
                         " word_labels. Give one label for each word.");
    }
    const SpanTable& table = inputs_.word_labels;
    std::vector<bool> seen(count);
    for (uint32_t i = sequence_.first; i < sequence_.last; ++i) {
        const auto word = static_cast<size_t>(tokens_->places[i].word);
        if (word >= count) continue;
        const Label& label = table.labels[words.begin()[word].label];
        if (!seen[word] || options_.label_all_tokens) set(i, seen[word] ? label.inside : label.first, label);
        seen[word] = true;
    }
    for (size_t word = 0; word < count; ++word) {
        const Label& label = table.labels[words.begin()[word].label];
        // A word without tokens has nothing to label, which matters only if its label marks an entity's edge.
        if (seen[word] || label.first == label.inside) continue;
        throw InputError("word " + std::to_string(word) + " gives no token, so its label " + label.name +
                         " would be lost. Remove the word, or move the label to one that has a token. If labels "
                         "are ids, pass label2id too: then only those that start or end an entity need a token.");
    }
}

void Labeller::set(uint32_t token, int32_t id, const Label& label) {
    if (id == Label::kMissing) {
        throw InputError("the later tokens of " + label.name + " need an I- label, and label2id has none for it. " +
                         "Add one.");
    }
    tokens_->labels[token] = id;
}

}  // namespace tokembed
