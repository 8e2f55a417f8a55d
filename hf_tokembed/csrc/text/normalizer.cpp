#include "text/normalizer.hpp"

#include <numeric>

#include "text/normal_form.hpp"
#include "text/unicode.hpp"

namespace tokembed {
namespace {

using unicode::has;

constexpr uint64_t kNotInTable = ~uint64_t{0};
constexpr size_t kMaxExpanded = unicode::kMaxDecomposition + 2;  // with the two spaces around a Chinese character
constexpr size_t kMaxBytes = 16;  // the longest normal form of one character is three of four bytes
constexpr uint32_t kBlock = 512;  // units normalised between checks for room
constexpr uint32_t kGroup = 4;    // characters looked up between checks for ASCII

template <class U>
bool starts_ascii_run(const U* units, uint32_t available) {
    return available >= 4 && (units[0] | units[1] | units[2] | units[3]) < 0x80;
}

}  // namespace

bool joins_previous(char32_t code) {
    char32_t parts[unicode::kMaxDecomposition];
    unicode::decompose(code, parts);
    return has(parts[0], unicode::kCombining | unicode::kControl);
}

Normalizer::Normalizer(NormalizerSpec spec, const Kernels& kernels) : spec_(spec), kernels_(kernels), table_(0x10000) {
    for (char32_t code = 0; code < table_.size(); ++code) {
        uint8_t bytes[kMaxBytes] = {};
        const uint8_t* end = write_alone(code, bytes);
        const bool fits = end && end - bytes < 8;
        table_[code] = fits ? load<uint64_t>(bytes) | static_cast<uint64_t>(end - bytes) << 56 : kNotInTable;
    }
}

size_t Normalizer::expand(char32_t code, char32_t* out) const {
    if (is_surrogate(code)) code = kReplacement;
    if (spec_.clean && has(code, unicode::kControl)) return 0;
    if (spec_.clean && has(code, unicode::kSpace)) code = ' ';
    const bool padded = spec_.pad_chinese && has(code, unicode::kChinese);
    size_t count = 0;
    if (padded) out[count++] = ' ';
    out[count] = code;
    count += spec_.strip_accents ? unicode::decompose(code, out + count) : 1;
    if (padded) out[count++] = ' ';
    return count;
}

uint8_t* Normalizer::finish(char32_t code, uint8_t* out) const {
    if (spec_.strip_accents && has(code, unicode::kAccent)) return out;
    char32_t parts[unicode::kMaxLowerCase] = {code};
    const size_t count = spec_.lower_case ? unicode::lower_case(code, parts) : 1;
    for (size_t i = 0; i < count; ++i) {
        const bool fenced = parts[i] >= 0x80 && has(parts[i], unicode::kPunctuation);
        if (fenced) *out++ = kFence;
        out = parts[i] != ' ' && has(parts[i], unicode::kSpace) ? write_other_space(parts[i], out)
                                                                : write_utf8(parts[i], out);
        if (fenced) *out++ = kFence;
    }
    return out;
}

uint8_t* Normalizer::write_alone(char32_t code, uint8_t* out) const {
    char32_t parts[kMaxExpanded];
    const size_t count = expand(code, parts);
    for (size_t i = 0; i < count; ++i) {
        // The order of marks matters only when one of them outlives the stripping.
        if (spec_.strip_accents && has(parts[i], unicode::kCombining) && !has(parts[i], unicode::kAccent))
            return nullptr;
        out = finish(parts[i], out);
    }
    return out;
}

template <Encoding E, bool Aligned>
bool Normalizer::append_by_table(Text text, uint32_t position, uint32_t end, Normalized& normalized) const {
    const Unit<E>* const units = text.units<E>();
    const uint64_t* const table = table_.data();
    const auto copy_printable = kernels_.on(units).copy_printable;
    while (position < end) {
        const uint32_t stop = std::min(end, position + kBlock);
        const size_t room = (stop - position) * kMaxBytes + kSlack;
        uint8_t* out = normalized.bytes.spare(room);
        [[maybe_unused]] uint32_t* origins = Aligned ? normalized.origins.spare(room) : nullptr;
        while (position < stop) {
            const auto copied = static_cast<uint32_t>(
                copy_printable(units + position, stop - position, text.size - position, spec_.lower_case, out));
            if constexpr (Aligned) {
                std::iota(origins, origins + copied, position);
                origins += copied;
            }
            out += copied;
            position += copied;
            // The table holds ASCII too, so the spaces between the words of another script cost no branch.
            do {
                if (E == Encoding::ucs2 && stop - position >= kGroup) {
                    // With all the lookups before the stores, none waits for the one before it.
                    uint64_t found[kGroup], all = 0;
                    for (uint32_t i = 0; i < kGroup; ++i) all |= found[i] = table[units[position + i]];
                    for (uint32_t i = 0; all != kNotInTable && i < kGroup; ++i, ++position) {
                        std::memcpy(out, &found[i], sizeof found[i]);
                        out += found[i] >> 56;
                        if constexpr (Aligned) origins = std::fill_n(origins, 8, position) - 8 + (found[i] >> 56);
                    }
                    if (all != kNotInTable) continue;
                }
                for (uint32_t i = 0; i < kGroup && position < stop; ++i) {
                    const Char c = text.raw_at<E>(position);
                    const uint64_t entry = c.code < 0x10000 ? table[c.code] : kNotInTable;
                    std::memcpy(out, &entry, sizeof entry);
                    uint8_t* const next = entry != kNotInTable ? out + (entry >> 56) : write_alone(c.code, out);
                    if (!next) return false;
                    if constexpr (Aligned) origins = std::fill_n(origins, next - out, position);
                    out = next;
                    position += c.width;
                }
            } while (position < stop && !starts_ascii_run(units + position, stop - position));
        }
        if (position < end) normalized.beat(kBlock);
        normalized.bytes.end_at(out);
        if constexpr (Aligned) normalized.origins.end_at(origins);
    }
    return true;
}

// The reference's steps, literally. It sorts each run of marks, then deals out the source positions in order:
// the first part of a character's expansion takes the next position, wherever the sort has put that part.
void Normalizer::append_reordering(const Text& text, uint32_t position, uint32_t end, Normalized& out) const {
    struct Part {
        char32_t code;
        uint16_t rank;
        bool first;
    };
    std::vector<Part> parts;
    std::vector<uint32_t> sources;
    for (; position < end; position += text.at(position).width) {
        // Lower-casing first makes two characters of "İ", and each then has its position to deal out.
        char32_t cased[unicode::kMaxLowerCase] = {text.at(position).code}, codes[kMaxExpanded];
        const size_t characters = spec_.lowers_first ? unicode::lower_case(cased[0], cased) : 1;
        for (size_t k = 0; k < characters; ++k) {
            const size_t count = expand(cased[k], codes);
            if (count) sources.push_back(position);
            for (size_t i = 0; i < count; ++i) {
                parts.push_back({codes[i], static_cast<uint16_t>(unicode::combining_rank(codes[i])), i == 0});
            }
        }
        out.beat(1);
    }
    for (auto run = parts.begin(); run != parts.end();) {
        const auto run_end = std::find_if(run, parts.end(), [](const Part& part) { return part.rank == 0; });
        std::stable_sort(run, run_end, [&](const Part& a, const Part& b) {
            out.beat(1);
            return a.rank < b.rank;
        });
        run = run_end == parts.end() ? run_end : run_end + 1;
    }
    size_t dealt = 0;
    for (const Part& part : parts) {
        dealt += part.first;
        out.beat(1);
        out.bytes.end_at(finish(part.code, out.bytes.spare(kMaxBytes)));
        while (out.aligned && out.origins.size() < out.bytes.size()) out.origins.push(sources[dealt ? dealt - 1 : 0]);
    }
}

void Normalizer::append(const Text& text, uint32_t start, uint32_t end, Normalized& out) const {
    const size_t size = out.bytes.size();
    const bool done = text.dispatch([&](auto e) {
        return out.aligned ? append_by_table<e(), true>(text, start, end, out)
                           : append_by_table<e(), false>(text, start, end, out);
    });
    if (done) return;
    out.bytes.resize(size);
    if (out.aligned) out.origins.resize(size);
    append_reordering(text, start, end, out);
}

std::string Normalizer::normal_form(std::string_view utf8) const {
    const Text text = Text::of_utf8(utf8);
    Normalized out;
    append(text, 0, text.size, out);
    return {out.bytes.data(), out.bytes.data() + out.bytes.size()};
}

}  // namespace tokembed
