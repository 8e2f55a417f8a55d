// Row assembly with any options: windows fit, keep their tags and lose nothing, and stopping early changes nothing.
#include "results.hpp"

using namespace tokembed;
using namespace tokembed::fuzz;

namespace {

Options choose_options(Choices& choices) {
    Options options = choose_reading(choices);
    options.truncation = choices.flag() ? Truncation::longest_first : static_cast<Truncation>(choices.below(4));
    options.max_length = choices.below(32);
    options.truncate_left = choices.below(4) == 3;
    options.overflow = true;
    options.stride = choices.flag() ? choices.below(6) : 0;
    options.padding = static_cast<Padding>(choices.below(3));
    options.pad_multiple = options.padding != Padding::none && choices.rarely() ? 4 : 0;
    options.pad_left = choices.flag();
    options.pad_id = kPad;
    options.pad_spans = choices.flag();
    options.aligned = choices.flag();
    return options;
}

Call choose_call(Choices& choices, bool with_tags) {
    Call call;
    const bool words = call.inputs.split_into_words = choices.rarely();
    const bool pair = choices.below(3) == 2, has_spans = with_tags && !words && choices.below(4) == 3;
    for (uint32_t samples = choices.flag() ? 1 + choices.below(6) : 1; samples > 0; --samples) {
        for (int side = 0; side <= int{pair}; ++side) {
            for (uint32_t texts = words ? choices.below(6) : 1; texts > 0; --texts) {
                const std::u32string text = choose_text(choices, choices.below(words ? 6 : pair ? 16 : 48), with_tags);
                call.add(side, Stored(text, static_cast<Encoding>(choices.below(4))));
                if (has_spans && side == 0) Call::add_spans(call.inputs.tags, choose_spans(choices, text.size()));
            }
            if (words) call.inputs.columns[side].word_ends.push_back(call.inputs.columns[side].texts.size());
        }
    }
    return call;
}

void check_shape(const Written& row, const Options& options) {
    const Numbers& mask = row[Column::attention_mask];
    const auto length = static_cast<uint64_t>(std::count(mask.begin(), mask.end(), 1));
    CHECK(options.pad_left ? std::is_sorted(mask.begin(), mask.end()) : std::is_sorted(mask.rbegin(), mask.rend()));
    for (size_t i = 0; i < mask.size(); ++i) CHECK((row[Column::ids][i] == kPad) == !mask[i]);
    if (options.truncation != Truncation::none) CHECK(length <= options.max_length);
    if (options.padding == Padding::max_length) CHECK(mask.size() >= options.max_length);
    if (options.padding == Padding::none) CHECK(mask.size() == length);
}

// Each window of a lone text is a stretch of its tokens, under the same tags. Without overlap they make up all of it.
void check_windows(const Result& windows, const Result& whole, const Options& options) {
    std::vector<std::vector<Covered>> joined(whole.rows.size());
    for (const Written& row : windows.rows) {
        const auto sample = static_cast<size_t>(row[Column::sample][0]);
        const std::vector<Covered> all = covered_tokens(whole.rows[sample], 0), part = covered_tokens(row, 0);
        CHECK(part.empty() || std::search(all.begin(), all.end(), part.begin(), part.end()) != all.end());
        std::vector<Covered>& sum = joined[sample];
        sum.insert(options.truncate_left ? sum.begin() : sum.end(), part.begin(), part.end());
    }
    for (size_t sample = 0; sample < joined.size(); ++sample) {
        const std::vector<Covered> all = covered_tokens(whole.rows[sample], 0);
        CHECK(options.stride ? joined[sample].size() >= all.size() : joined[sample] == all);
    }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    Choices choices(data, size);
    const bool with_tags = choices.below(4) > 0;
    Subject& subject = choose_subject(choices, with_tags);
    const Options options = choose_options(choices);
    Choices tunings = choices.set_aside(9);
    const Call call = choose_call(choices, with_tags);
    const Inputs& inputs = call.inputs;
    const bool pair = inputs.sequences(0) == 2;

    const Result windows = run_plainly(subject, inputs, options);
    CHECK(run_tuned(subject, inputs, options, tunings) == windows);

    Options cut = options;
    cut.overflow = false;
    const Result kept = run_tuned(subject, inputs, cut, tunings);
    for (const Written& row : kept.rows) check_shape(row, options);
    // A bad tag is an error however little of the text is read.
    CHECK(windows.error.find("on_bad_tags") == std::string::npos || !kept.error.empty());
    if (!windows.error.empty()) return 0;
    const bool is_balanced = options.bad_tags != BadTags::keep;
    // With no room at all, the reference gives the whole text as a second window.
    const bool has_room = options.max_length > subject.plain.spec.layouts[pair][options.special_tokens].size() - 1;
    for (const Written& row : windows.rows) {
        if (has_room) check_shape(row, options);
        for (int side = 0; is_balanced && side <= int{pair}; ++side) covered_tokens(row, side);
    }

    // Overflow reads every text to its end, so its first windows show what stopping early must give.
    Options bare = options;
    bare.padding = cut.padding = Padding::none;
    bare.pad_multiple = cut.pad_multiple = 0;
    bare.pad_spans = cut.pad_spans = false;
    Result firsts = run_plainly(subject, inputs, bare);
    const auto same_sample = [](const Written& a, const Written& b) { return a[Column::sample] == b[Column::sample]; };
    firsts.rows.erase(std::unique(firsts.rows.begin(), firsts.rows.end(), same_sample), firsts.rows.end());
    CHECK(run_tuned(subject, inputs, cut, tunings) == firsts);

    bare.truncation = Truncation::none;
    if (is_balanced && !pair) check_windows(windows, run_plainly(subject, inputs, bare), options);
    return 0;
}
