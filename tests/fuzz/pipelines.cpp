// The parts of BPE and Unigram pipelines: the word finders against their plain twins, BPE's shortcuts against the
// reference's way, and the character map on any bytes at all. The other targets run whole pipelines.
#include <deque>

#include "results.hpp"
#include "subwords/word_model.hpp"
#include "text/word_patterns.hpp"

using namespace tokembed;
using namespace tokembed::fuzz;

namespace {

// clang-format off
constexpr std::string_view kParts[] = {
    "a", "s", "l", "re", "A", "S", "'", "'", " ", " ", " ", "\n", "\r", "\t", "/", "!", "1", "234", "the quick Brown fox ",
    "é", "Ж", "\u017F", "\u01C5", "中", "\uFF0C", "\u0301", "\u0663", "\u00A0", "\u3000", "\U0001D400", "\U0001F600"};
// clang-format on

// With the room on both sides that normalised text has, filled with what could mislead a kernel.
struct Padded {
    Padded(const std::string& text, char filler)
        : stored(std::string(kLookBack, filler) + text + std::string(2 * kSlack, filler)),
          bytes(stored.text.units<Encoding::utf8>() + kLookBack),
          size(static_cast<uint32_t>(text.size())) {}

    Stored stored;
    const uint8_t* bytes;
    uint32_t size;
};

std::string choose_bytes(Choices& choices) {
    std::string text;
    for (uint32_t parts = 1 + choices.below(120); parts > 0; --parts) text += choices.among(kParts);
    return text;
}

void find_words(Choices& choices) {
    const WordPattern pattern{static_cast<WordPattern::Kind>(choices.below(3)), choices.flag() ? 1u : 3u,
                              choices.rarely()};
    Spacing spacing{choices.flag(), {}, {}};
    if (choices.flag()) spacing.apart.add(static_cast<uint32_t>(choices.among("!\n/1") & 0x7F));
    for (uint32_t count = choices.below(3); count > 0; --count) spacing.glued.add(choices.flag() ? ' ' : 'a');
    const char filler = choices.among("'s /\n");
    // The kernels take about 2,000 bytes at a time.
    std::string chosen = choose_bytes(choices);
    for (uint32_t doublings = choices.rarely() ? 5 : 0; doublings > 0; --doublings) chosen += chosen;
    const Padded text(chosen, filler),
        signs(spacing.drops_blanks ? " " + replaced(chosen, "!", "\xF8") : chosen, filler);

    const auto found_by = [&](const Kernels& kernels) {
        const size_t room = text.size + kSlack;
        std::vector<uint8_t> classes(kLookBack + room + kSlack);
        std::vector<uint32_t> bounds(room), starts(room), ends(room);
        bounds.resize(1 +
                      kernels.find_pattern_words(pattern, text.bytes, text.size, &classes[kLookBack], bounds.data()));
        starts.resize(kernels.find_spaced_words(spacing, signs.bytes, signs.size, starts.data(), ends.data()));
        ends.resize(starts.size());
        return std::array{bounds, starts, ends};
    };
    CHECK(found_by(best_kernels()) == found_by(plain_kernels()));
}

void split_words(Choices& choices) {
    const Spelling spelling = choices.flag() ? Spelling::bytes : Spelling::space_sign;
    const uint32_t seed = choices.below(8);
    static std::unique_ptr<WordModel> models[2][8];
    std::unique_ptr<WordModel>& model = models[spelling == Spelling::bytes][seed];
    if (!model)
        model = make_bpe(*make_vocabulary(seed, spelling, false, {std::begin(kParts), std::end(kParts)}), spelling);

    const std::atomic<bool> never{false};
    Pulse pulse(nullptr, never);
    Workspace space{pulse};
    std::deque<Padded> texts;
    std::vector<NewWord> words;
    uint32_t room = 0;
    for (uint32_t count = 1 + choices.below(12); count > 0; --count) {
        const Padded& text = texts.emplace_back(choose_bytes(choices), 0);
        const std::string_view word = view_of(text.bytes, text.size);
        words.push_back({word, hash_of(word), 0, 0, false, false});
        room += text.size;
    }
    std::vector<int32_t> quick(room + kSlack);
    model->split(words.data(), words.size(), quick.data(), space);
    for (const NewWord& word : words) {
        std::vector<int32_t> slow(word.text.size() + kSlack);
        std::vector<Extent> extents(word.text.size());
        double sum = 0;
        slow.resize(model->measure(word.text, slow.data(), extents.data(), sum, space));
        CHECK(std::equal(slow.begin(), slow.end(), &quick[word.place], &quick[word.place + word.count]));
        for (size_t i = 0; i < slow.size(); ++i)
            CHECK(extents[i].first <= extents[i].last && extents[i].last < word.text.size());
    }
}

void read_a_map(Choices& choices) {
    // Chance alone would seldom get past the first check, so most inputs damage a sound map.
    std::string data = choices.rarely() ? std::string(choices.take(choices.below(256))) : sound_character_map();
    for (uint32_t count = choices.below(4); count > 0 && !data.empty(); --count) {
        const size_t at = choices.flag() ? choices.below(256) << 8 | choices.below(256)
                                         : data.find_first_not_of('\0', choices.below(256) * 24);
        data[at % data.size()] = static_cast<char>(choices.below(256));
    }
    if (choices.rarely()) data.resize(data.size() - std::min<size_t>(data.size(), choices.below(32)));
    try {
        const Stored stored(data);
        const CharacterStep step{CharacterStep::Kind::map, std::make_shared<CharacterMap>(view_of(
                                                               stored.text.units<Encoding::utf8>(), data.size()))};
        Rewriter rewriter;
        uint32_t size = 0;
        for (const uint32_t code : code_points(Text::of_utf8(choose_bytes(choices)))) rewriter.push(code, size++);
        rewriter.apply(step);
        CHECK(rewriter.codes.size() == rewriter.origins.size());
        CHECK(std::is_sorted(rewriter.origins.begin(), rewriter.origins.end()));
        CHECK(rewriter.origins.empty() || rewriter.origins.back() < size);
    } catch (const InputError&) {
    }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    Choices choices(data, size);
    constexpr void (*kChecks[])(Choices&) = {find_words, find_words, split_words, read_a_map};
    choices.among(kChecks)(choices);
    return 0;
}
