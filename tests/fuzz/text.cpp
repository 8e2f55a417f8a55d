// UTF-8, normalising and splitting: the result depends on the characters alone, however they are stored or read.
#include "results.hpp"

using namespace tokembed;
using namespace tokembed::fuzz;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    Choices choices(data, size);
    Subject& subject = choose_subject(choices, false);
    Options options = choose_reading(choices);
    Choices tunings = choices.set_aside(16);

    std::u32string text;
    std::vector<Call> calls;
    if (choices.below(4) == 3) {
        // Any bytes at all. A malformed one is a character of one byte, which no other encoding can say.
        options.byte_offsets = false;
        calls.push_back(call_of(Stored(choices.take(size))));
        for (const uint32_t code : code_points(calls[0].stored[0].text)) text += static_cast<char32_t>(code);
    } else {
        text = choose_text(choices, size, false);
    }
    for (const Encoding encoding : {Encoding::latin1, Encoding::ucs2, Encoding::ucs4, Encoding::utf8}) {
        calls.push_back(call_of(Stored(text, encoding)));
    }

    const Result expected = run_plainly(subject, calls[0].inputs, options);
    const auto extent = static_cast<int64_t>(options.byte_offsets ? calls.back().stored[0].text.size : text.size());
    for (const Written& row : expected.rows) {
        const Numbers& offsets = row[Column::offsets];
        for (size_t i = 0; i < offsets.size(); i += 2) {
            CHECK(0 <= offsets[i] && offsets[i] <= offsets[i + 1] && offsets[i + 1] <= extent);
        }
    }
    for (const Call& call : calls) CHECK(run_tuned(subject, call.inputs, options, tunings) == expected);
    options.aligned = false;
    CHECK(run_tuned(subject, tunings.among(calls).inputs, options, tunings) == unaligned(expected));
    return 0;
}
