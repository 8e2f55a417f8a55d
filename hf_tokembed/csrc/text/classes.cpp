#include "text/classes.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "text/table_rows.hpp"
#include "text/unicode.hpp"

namespace tokembed::unicode {
namespace {

#include "text/pipeline_data.inc"

constexpr char32_t kFirstHead = 0x1100, kFirstVowel = 0x1161, kNoTail = 0x11A7, kFirstSyllable = 0xAC00;
constexpr char32_t kHeads = 19, kVowels = 21, kTails = 28, kSyllables = kHeads * kVowels * kTails;

uint8_t class_of[0x110000];
uint16_t traits_of[0x110000];

[[maybe_unused]] const bool painted = [] {
    paint(class_of, kSmallRanges, kSmall);
    paint(class_of, kCapitalRanges, kCapital);
    paint(class_of, kNumberRanges, kDigit);
    paint(class_of, kMarkRanges, kMarking);
    paint(class_of, kBlankRanges, kBlank);
    paint(class_of, {{'\n', '\n'}, {'\r', '\r'}}, kNewline);
    paint(class_of, {{' ', ' '}}, kPlainSpace);

    paint(traits_of, kStrippedRanges, kStripped);
    for (const auto& entry : kCompositions) traits_of[entry.values[0]] |= kComposes;
    paint(traits_of, {{kFirstVowel, kFirstVowel + kVowels - 1}, {kNoTail + 1, kNoTail + kTails - 1}}, kComposes);
    for (const auto& entry : kCompatibilityForms) traits_of[entry.code] |= kCompatible;
    paint(traits_of, kExtendingRanges, kExtending);
    paint(traits_of, kLeadingRanges, kLeading);
    paint(traits_of, kAloneRanges, kAlone);
    paint(traits_of, kPictureRanges, kPicture);
    paint(traits_of, kInPictureRanges, kInPicture);
    paint(traits_of, kConsonantRanges, kConsonant);
    paint(traits_of, kLinkerRanges, kLinker);
    paint(traits_of, kInConjunctRanges, kInConjunct);
    paint(traits_of, kTakesVowelRanges, kTakesVowel);
    paint(traits_of, kTakesTailRanges, kTakesTail);
    for (char32_t i = 0; i < kSyllables; ++i) {
        traits_of[kFirstSyllable + i] = kSyllable | kTakesTail | (i % kTails ? 0 : kTakesVowel);
    }
    return true;
}();

}  // namespace

const uint8_t* classes() { return class_of; }
unsigned traits(char32_t code) { return traits_of[code]; }

char32_t compose(char32_t first, char32_t second) {
    if (!(traits_of[second] & kComposes)) return 0;
    if (first - kFirstHead < kHeads && second - kFirstVowel < kVowels) {
        return kFirstSyllable + ((first - kFirstHead) * kVowels + second - kFirstVowel) * kTails;
    }
    if (first - kFirstSyllable < kSyllables && (first - kFirstSyllable) % kTails == 0 && second - kNoTail < kTails) {
        return first + second - kNoTail;
    }
    const auto found = std::partition_point(std::begin(kCompositions), std::end(kCompositions), [&](const auto& entry) {
        return std::pair(entry.code, entry.values[0]) < std::pair(first, second);
    });
    return found != std::end(kCompositions) && found->code == first && found->values[0] == second ? found->values[1]
                                                                                                  : 0;
}

size_t decompose_compatibly(char32_t code, char32_t* out) {
    if (!(traits_of[code] & kCompatible)) return decompose(code, out);
    const auto last = std::end(kCompatibilityForms);
    auto part =
        std::partition_point(std::begin(kCompatibilityForms), last, [&](const auto& e) { return e.code < code; });
    size_t count = 0;
    for (; part != last && part->code == code; ++part) out[count++] = part->values[0];
    return count;
}

}  // namespace tokembed::unicode
