// The two doors, with segments, labels and targets: whatever tokens a library gives, they come out whole and in order,
// under balanced tags, and a token's label is the same in every window.
#include "results.hpp"

using namespace tokembed;
using namespace tokembed::fuzz;

namespace {

// Stands in for the library. Now and then its offsets are nonsense.
void split(LibraryText& text, bool words, Choices& choices) {
    for (size_t index = 0; index < text.plain.texts.size(); ++index) {
        for (uint32_t at = 0; at < text.plain.texts[index].size();) {
            const uint32_t size = 1 + choices.below(4);
            const auto word = static_cast<int32_t>(words ? index : at / 6);
            text.ids.push_back(static_cast<int32_t>(4 + text.ids.size() % 400));
            text.places.push_back({at, at + size, word, kNoSurface});
            if (choices.below(32) == 31)
                text.places.back() = {choices.below(256), choices.below(256), word, kNoSurface};
            text.places.back().surface = static_cast<int32_t>(text.surfaces.size());
            text.surfaces.push_back(choices.flag() ? "a" : " a");
            at += size;
        }
    }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    Choices choices(data, size);
    const Engine& engine = choose_subject(choices, true).plain;
    Options options = choose_reading(choices);
    options.longest_label_wins = true;
    options.label_all_tokens = choices.flag();
    Options windowed = options;
    windowed.truncation = choices.flag() ? Truncation::only_segment : Truncation::longest_first;
    windowed.max_length = 12 + choices.below(32);
    windowed.truncate_left = choices.rarely();
    windowed.overflow = true;
    Choices cuts = choices.set_aside(64);

    Call call;
    Inputs& inputs = call.inputs;
    const bool words = inputs.split_into_words = choices.rarely(), has_spans = !words && choices.rarely();
    const uint32_t count = 1 + choices.below(3);
    inputs.segmented = true;
    inputs.in_step = cuts.flag();
    inputs.segment_ends = {count};
    std::vector<CharSpan> spans;
    for (uint32_t i = 0; i < count; ++i) {
        for (uint32_t texts = words ? choices.below(4) : 1; texts > 0; --texts) {
            const std::u32string text = choose_text(choices, choices.below(20), true);
            call.add(0, Stored(text, static_cast<Encoding>(choices.below(4))));
            for (const CharSpan& span : choose_spans(choices, text.size())) spans.emplace_back(span).text = i;
        }
        if (words) inputs.columns[0].word_ends.push_back(inputs.columns[0].texts.size());
    }
    if (has_spans) Call::add_spans(inputs.tags, spans);
    for (SpanTable* table : {&inputs.target_spans, &inputs.answer_spans, &inputs.label_spans}) {
        table->labels.assign(std::size(kTagNames), {"X", 1, 2, 3, 4});
        if (!words) Call::add_spans(*table, spans);
        // A label span that covers no token is an error, and short ones often cover none.
        const auto is_short = [](const CharSpan& span) { return span.end - span.start < 12; };
        spans.erase(std::remove_if(spans.begin(), spans.end(), is_short), spans.end());
    }

    try {
        const std::atomic<bool> never{false};
        Pulse pulse(nullptr, never);
        LibraryTexts library(1, std::vector<LibraryText>(count));
        for (uint32_t i = 0; i < count; ++i) {
            library[0][i].plain = remove_markup(engine, inputs.source(0, i), options, pulse);
            split(library[0][i], words, cuts);
        }
        const Batch whole = encode(engine, inputs, options, {}, &library);
        std::vector<Numbers> ids(count), labels(count);
        const Written uncut = write(whole, whole.rows[0]);
        const Numbers &all = uncut[Column::ids], &texts = uncut[Column::sequence_ids];
        const Numbers& given = words ? all : uncut[Column::labels];
        for (size_t i = 0; i < all.size(); ++i) {
            if (texts[i] == kNothing) continue;
            if (!is_tag(all[i])) ids[static_cast<size_t>(texts[i])].push_back(all[i]);
            labels[static_cast<size_t>(texts[i])].push_back(given[i]);
        }
        for (uint32_t i = 0; i < count; ++i)
            CHECK(ids[i] == Numbers(library[0][i].ids.begin(), library[0][i].ids.end()));

        for (uint32_t i = 0; !words && i < count; ++i) {
            const Sequence& sequence = whole.rows[0].window(static_cast<int>(i)).sequence;
            Words found(engine, options, pulse, cuts.flag());
            found.read(inputs.source(0, i), sequence, whole.rows[0].side(static_cast<int>(i)).tokens);
            uint32_t first = sequence.first;
            for (const Word& word : found.list()) {
                CHECK(std::exchange(first, word.first) <= word.first && word.first < word.last);
                CHECK(word.last <= sequence.last && word.start < word.end && word.end <= found.extent());
            }
        }

        const Batch windows = encode(engine, inputs, windowed, {}, &library);
        for (size_t r = 0; r < std::min<size_t>(windows.rows.size(), 64); ++r) {
            const Written row = write(windows, windows.rows[r]);
            CHECK(row[Column::ids].size() <= windowed.max_length);
            for (uint32_t i = 0; options.bad_tags != BadTags::keep && i < count; ++i)
                covered_tokens(row, static_cast<int>(i));
            for (size_t i = 0; !words && i < row[Column::ids].size(); ++i) {
                const auto index = static_cast<size_t>(row[Column::token_index][i]);
                const auto text = static_cast<size_t>(row[Column::sequence_ids][i]);
                CHECK(row[Column::labels][i] ==
                      (row[Column::token_index][i] == kNothing ? kIgnored : labels[text].at(index)));
            }
            for (const int64_t at : row[Column::target_spans])
                CHECK(at <= static_cast<int64_t>(row[Column::ids].size()));
            if (words || windows.target_fault) continue;
            const int64_t start = row[Column::answer_start].at(0), end = row[Column::answer_end].at(0);
            CHECK(0 <= start && start <= end && end < static_cast<int64_t>(row[Column::ids].size()));
        }
    } catch (const InputError&) {
    }
    return 0;
}
