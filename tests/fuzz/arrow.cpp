// The Arrow reader: damaged buffers are refused, and sound ones read as their strings would one by one.
#include "results.hpp"

using namespace tokembed;
using namespace tokembed::fuzz;

namespace {

std::string_view bytes_of(const Stored& stored) {
    return {static_cast<const char*>(stored.text.data), stored.text.size};
}

template <class Offset>
void check_array(Choices& choices) {
    Subject& subject = choose_subject(choices, choices.flag());
    const Options options = choose_reading(choices);
    const auto wild = [&](auto usual) {
        using Number = decltype(usual);
        using Limits = std::numeric_limits<Number>;
        const Number extremes[] = {Limits::min(), Limits::max(), Limits::max() - 1, static_cast<Number>(-1), 1 << 30};
        return choices.below(32) == 31 ? choices.among(extremes) : usual;
    };

    // The offsets may cut a character in two, descend, or point anywhere.
    std::vector<Offset> offsets(choices.below(10));
    Offset position = 0;
    for (Offset& offset : offsets) offset = wild(position += static_cast<Offset>(choices.below(48)) - 1);
    const size_t first = wild(size_t{choices.below(3)});
    const size_t count = wild(size_t{choices.below(offsets.size() + 1)});
    const size_t lost = choices.rarely() && !offsets.empty() ? 1 : 0;
    const Stored offset_bytes({reinterpret_cast<const char*>(offsets.data()), offsets.size() * sizeof(Offset) - lost});
    offsets.resize(offsets.size() - lost);
    Choices tunings = choices.set_aside(3);
    const Stored data =
        choices.flag() ? Stored(choices.take(512)) : Stored(choose_text(choices, 128, true), Encoding::utf8);

    Call apart;
    for (size_t i = first; i < offsets.size() && i + 1 < offsets.size() && apart.stored.size() < count; ++i) {
        if (offsets[i] < 0 || offsets[i] > offsets[i + 1] || offsets[i + 1] > int64_t{data.text.size}) break;
        const auto start = static_cast<size_t>(offsets[i]), end = static_cast<size_t>(offsets[i + 1]);
        apart.add(0, Stored(bytes_of(data).substr(start, end - start)));
    }
    const bool is_sound = apart.stored.size() == count;
    Inputs inputs;
    try {
        inputs.columns[0].append_arrow<Offset>(bytes_of(offset_bytes), bytes_of(data), first, count);
    } catch (const InputError&) {
        return CHECK(!is_sound);
    }
    CHECK(is_sound);
    CHECK(run_tuned(subject, inputs, options, tunings) == run_plainly(subject, apart.inputs, options));
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    Choices choices(data, size);
    choices.flag() ? check_array<int64_t>(choices) : check_array<int32_t>(choices);
    return 0;
}
