#include "cases.hpp"

#include <map>
#include <random>

namespace tokembed::fuzz {
namespace {

constexpr int32_t kUnknown = 1, kBegin = 2, kEnd = 3, kFirstAdded = 500;

// clang-format off
constexpr std::u32string_view kPlain[] = {
    U"a", U"b", U"ab", U"A", U"x", U"the", U"The quick brown fox, who is 12, JUMPS ", U"abababababababab", U"_", U"#",
    U" ", U" ", U" ", U"  ", U"\n", U"\t", U"\u00A0", U"\u3000", U"\u2003", U"\u0120", U"\u2581", U"'s", U".", U"[", U"]", U"[X]",
    U"é", U"É", U"ß", U"İ", U"Σ", U"«", U"—", U"中", U"한", U"\uF900", U"\U0002F800", U"\U0001F600", U"\U00010100",
    // Marks that are stripped, marks that are only sorted, and characters that decompose into them.
    U"\u0301", U"\u0323", U"\u0344", U"\u0F73", U"\u302E", U"\U0001D165", U"\U0001D16D", U"\U0001D160", U"\u1FED",
    {U"\0", 1}, U"\x01", U"\x7F", U"\u200B", U"\uFFFD", U"\U000E0001"};
constexpr std::u32string_view kMarkup[] = {
    U"<b>", U"</b>", U"<b>", U"</b>", U"<B>", U"</B>", U"<PER>", U"</PER>", U"</per>", U"<ΣÉ>", U"</σé >", U"<b/>",
    U"<b x=\"> y\">", U"<b ", U"<b", U"</", U"<", U">", U"/", U"\"", U"'", U"="};
constexpr const char* kPieces[] = {
    "a", "b", "x", "A", "e", "é", "ß", "i", "σ", "ab", "the", "abababababab", "abababababababab", "fox", ".", ",", "<", ">",
    "#", " ", "\n", "«", "中", "ᄒ", "ᅡ", "ᆫ", "한", "Ġ", "\u0301", "\u302E", "\U0001D165", "\U0001D16D", "\U0001F600", "\uFFFD"};
constexpr const char* kAdded[] = {
    "[X]", "[X]a", "x", "ab", "b a", " ", "  ", "\n", " a", "a ", "É", "«", "a«", "中", "中a", "\u00A0", "\u0301", "Ġ", "\x01"};
// clang-format on

Layout make_layout(Choices& choices, bool pair, bool special_tokens) {
    const int outer = pair && choices.rarely();
    Layout layout;
    if (special_tokens) layout.push_back({Slot::kSpecial, kBegin, 0, 0});
    for (int i = 0; i <= int{pair}; ++i) {
        layout.push_back({i ^ outer, 0, i, i ^ outer});
        if (special_tokens && !choices.rarely()) layout.push_back({Slot::kSpecial, kEnd, i, i});
    }
    return layout;
}

EngineSpec make_spec(uint32_t seed, bool with_tags, bool is_pipeline, bool vectorized) {
    std::mt19937 random(seed);
    uint8_t bytes[128];
    for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(random());
    Choices choices(bytes, sizeof bytes);

    EngineSpec spec;
    spec.tuning.vectorized = vectorized;
    if (is_pipeline) {
        spec.pipeline = make_up_pipeline(seed, {std::begin(kPieces), std::end(kPieces)},
                                         vectorized ? best_kernels() : plain_kernels());
        spec.trim_offsets = choices.below(4) == 0;
        spec.keep_first_space = spec.trim_offsets && choices.flag();
    } else if (seed % 8 == 7) {
        spec.characters = CharacterSpec{static_cast<CharacterSpec::OnUnknown>(seed % 3), kUnknown, seed};
    } else {
        NormalizerSpec normalizer{!choices.rarely(), !choices.rarely(), choices.below(3) > 0, choices.flag()};
        normalizer.lowers_first = normalizer.lower_case && choices.rarely();
        spec.word_piece = WordPieceSpec{normalizer, choices.rarely() ? "" : "##", choices.flag() ? 100u : 6u, kUnknown};
        spec.trim_offsets = choices.below(4) == 0;
        spec.keep_first_space = spec.trim_offsets && choices.flag();
    }
    for (const std::string piece : kPieces) {
        for (const std::string& token : {piece, "##" + piece}) {
            spec.vocabulary.push_back({token, static_cast<int32_t>(kEnd + 1 + spec.vocabulary.size())});
        }
    }
    spec.added_tokens.push_back({kAdded[0], kFirstAdded, false, false, false, false, true});
    for (int32_t i = 1; i <= static_cast<int32_t>(seed % 5); ++i) {
        spec.added_tokens.push_back({choices.among(kAdded), kFirstAdded + i, choices.below(4) == 0,
                                     choices.below(3) == 0, choices.below(3) == 0, choices.flag(), choices.rarely()});
    }
    for (int32_t i = 0; with_tags && i < static_cast<int32_t>(std::size(kTagNames)); ++i) {
        spec.tags.push_back({kTagNames[i], kFirstTag + 2 * i, kFirstTag + 2 * i + 1});
    }
    for (const bool pair : {false, true}) {
        for (const bool special : {false, true}) spec.layouts[pair][special] = make_layout(choices, pair, special);
    }
    return spec;
}

template <class U>
std::string units_of(const std::u32string& text) {
    std::string bytes;
    for (const char32_t code : text) {
        const auto unit = static_cast<U>(code);
        bytes.append(reinterpret_cast<const char*>(&unit), sizeof unit);
    }
    return bytes;
}

Stored encoded(const std::u32string& text, Encoding encoding) {
    const char32_t top = text.empty() ? 0 : *std::max_element(text.begin(), text.end());
    if (encoding == Encoding::latin1 && top < 0x100) return Stored(units_of<uint8_t>(text), Encoding::latin1);
    if (encoding <= Encoding::ucs2 && top < 0x10000) return Stored(units_of<uint16_t>(text), Encoding::ucs2);
    if (encoding <= Encoding::ucs4) return Stored(units_of<uint32_t>(text), Encoding::ucs4);
    std::string bytes;
    for (const char32_t code : text) append_utf8(bytes, is_surrogate(code) ? kReplacement : code);
    return Stored(bytes);
}

}  // namespace

Subject& choose_subject(Choices& choices, bool with_tags) {
    constexpr uint32_t kSubjects = 128;
    static std::map<uint32_t, std::unique_ptr<Subject>> known;
    const uint32_t seed = choices.below(kSubjects) + kSubjects * with_tags;
    std::unique_ptr<Subject>& subject = known[seed];
    if (!subject) {
        const bool is_pipeline = seed % kSubjects >= kSubjects / 2;
        subject.reset(new Subject{Engine(make_spec(seed, with_tags, is_pipeline, false)),
                                  Engine(make_spec(seed, with_tags, is_pipeline, true))});
    }
    return *subject;
}

std::u32string choose_text(Choices& choices, size_t parts, bool markup) {
    std::u32string text;
    const uint32_t tops[] = {0x110000, 0x110000, 0x10000, 0x100};  // so that the narrow encodings get long texts too
    const uint32_t top = choices.among(tops);
    for (; parts > 0 && !choices.empty(); --parts) {
        const uint32_t kind = choices.below(16);
        if (kind == 0) {
            const uint32_t plane = choices.flag() ? choices.below(17) : 0, high = choices.below(256);
            text += static_cast<char32_t>(plane << 16 | high << 8 | choices.below(256));
        } else if (kind == 1) {
            const std::u32string end = text.substr(text.size() - std::min<size_t>(text.size(), 1 + choices.below(4)));
            for (uint32_t times = choices.below(24); times > 0; --times) text += end;
        } else {
            text += markup && kind < 8 ? choices.among(kMarkup) : choices.among(kPlain);
        }
    }
    for (char32_t& code : text) code %= top;
    return text;
}

std::vector<CharSpan> choose_spans(Choices& choices, size_t length) {
    std::vector<CharSpan> spans(choices.below(6));
    for (CharSpan& span : spans) {
        const uint32_t start = choices.below(length + 1), end = start + choices.below(length + 1 - start);
        span = {start, end, choices.below(std::size(kTagNames))};
    }
    return spans;
}

Options choose_reading(Choices& choices) {
    Options options;
    options.special_tokens = choices.flag();
    options.split_special_tokens = choices.rarely();
    options.tag_tokens = choices.below(3) > 0;
    options.bad_tags = choices.rarely() ? BadTags::error : choices.flag() ? BadTags::keep : BadTags::repair;
    options.byte_offsets = choices.flag();
    options.aligned = true;
    return options;
}

Stored::Stored(std::string_view bytes, Encoding encoding) : bytes_(new char[bytes.size()]) {
    std::copy(bytes.begin(), bytes.end(), bytes_.get());
    const size_t width = encoding == Encoding::ucs4 ? 4 : encoding == Encoding::ucs2 ? 2 : 1;
    text = {bytes_.get(), static_cast<uint32_t>(bytes.size() / width), encoding};
}

Stored::Stored(const std::u32string& characters, Encoding encoding) : Stored(encoded(characters, encoding)) {}

void Call::add_spans(SpanTable& table, const std::vector<CharSpan>& spans) {
    table.spans.insert(table.spans.end(), spans.begin(), spans.end());
    table.end_sample();
}

Call call_of(Stored text) {
    Call call;
    call.add(0, std::move(text));
    return call;
}

}  // namespace tokembed::fuzz
