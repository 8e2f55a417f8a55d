// Makes up BPE and Unigram pipelines.
#include <map>
#include <random>

#include "cases.hpp"

namespace tokembed::fuzz {

std::string sound_character_map() {
    const std::pair<std::string, std::string> replacements[] = {
        {"\x01", ""}, {"\t", " "}, {"\n", " "}, {"A", "a"}, {"e\u0301", "é"}, {"\u00A0", " "}, {"ß", "ss\u0301 s"}};
    std::vector<uint32_t> units(512);
    std::map<std::string, uint32_t> blocks{{"", 256}};
    std::string texts;
    units[0] = 256 << 10;
    for (const auto& [key, text] : replacements) {
        uint32_t at = 0;
        for (size_t size = 1; size <= key.size(); ++size) {
            at = blocks[key.substr(0, size - 1)] ^ bytes_of(key)[size - 1];
            const auto block = static_cast<uint32_t>(units.size());
            if (!blocks.emplace(key.substr(0, size), block).second) continue;
            units[at] = (at ^ block) << 10 | bytes_of(key)[size - 1];
            units.resize(block + 256);
        }
        units[at] |= 0x100;
        units[blocks[key]] = 0x80000000 | static_cast<uint32_t>(texts.size());
        texts += text + '\0';
    }
    units.insert(units.begin(), static_cast<uint32_t>(4 * units.size()));
    return std::string(reinterpret_cast<const char*>(units.data()), 4 * units.size()) + texts;
}

std::shared_ptr<Vocabulary> make_vocabulary(uint32_t seed, Spelling spelling, bool is_unigram,
                                            const std::vector<std::string_view>& parts) {
    std::mt19937 random(seed);
    auto vocabulary = std::make_shared<Vocabulary>();
    std::map<std::string, int32_t> ids;
    const auto add = [&](const std::string& token) {
        const auto [known, is_new] = ids.emplace(token, static_cast<int32_t>(ids.size()));
        if (is_new) vocabulary->tokens.push(token);
        return known->second;
    };
    for (const char* special : {"[PAD]", "[UNK]", "[CLS]", "[SEP]", "\u2581"}) add(special);
    vocabulary->unknown_id = is_unigram || random() % 2 ? 1 : Strings::kNone;
    vocabulary->fuse_unknown = random() % 2;
    vocabulary->ignore_merges = random() % 4 == 0;
    vocabulary->byte_fallback = spelling == Spelling::space_sign && random() % 2;
    for (unsigned byte = 0, gaps = random() % 2; vocabulary->byte_fallback && byte < 256; ++byte) {
        char token[8];
        std::snprintf(token, sizeof token, "<0x%02X>", byte);
        if (!gaps || random() % 8) add(token);
    }

    // Ids stay below those of the added tokens.
    while (ids.size() < (vocabulary->byte_fallback ? 470u : 400u)) {
        std::string text;
        for (int i = 0; i < 3; ++i) text += parts[random() % parts.size()];
        std::vector<std::string> row;
        for (size_t at = 0; at < std::min<size_t>(text.size(), 12);) {
            const bool is_byte = spelling == Spelling::bytes;
            const Char c =
                is_byte ? Char{byte_letter(bytes_of(text)[at]), 1} : read_utf8(bytes_of(text) + at, text.size() - at);
            append_utf8(row.emplace_back(), c.code == ' ' ? kSpaceSign : c.code);
            at += c.width;
        }
        while (row.size() > 1 && random() % 6) {
            const auto left = row.begin() + static_cast<ptrdiff_t>(random() % (row.size() - 1));
            if (seed % 2 && left[1] == kSpaceSignBytes) break;
            const Merge merge{add(left[0]), add(left[1]), add(left[0] + left[1])};
            auto& merges = vocabulary->merges;
            if (!is_unigram) merges.insert(random() % 8 ? merges.end() : merges.begin(), merge);
            left[0] += left[1];
            row.erase(left + 1);
        }
    }
    for (size_t id = 0; is_unigram && id < ids.size(); ++id)
        vocabulary->scores.push_back(-1.0 - static_cast<double>(random() % 4));
    vocabulary->tokens.index([](size_t) { return true; });
    return vocabulary;
}

std::shared_ptr<const Pipeline> make_up_pipeline(uint32_t seed, const std::vector<std::string_view>& parts,
                                                 const Kernels& kernels) {
    std::mt19937 random(seed);
    PipelineSpec spec;
    spec.words = static_cast<PipelineSpec::Words>(random() % 6 % 4);
    spec.prefix = spec.words == PipelineSpec::Words::blanks ? PipelineSpec::Prefix::always
                                                            : static_cast<PipelineSpec::Prefix>(random() % 3);
    spec.pattern = {static_cast<WordPattern::Kind>(random() % 3), random() % 2 ? 1u : 3u, false};
    for (auto count = random() % 3; count > 0; --count) {
        if (random() % 3 > 0) {
            const auto kind = static_cast<CharacterStep::Kind>(std::min<size_t>(random() % 9, 6));
            spec.normalizer.push_back(CharacterStep{kind, std::make_shared<CharacterMap>(sound_character_map())});
        } else {
            const auto pattern = static_cast<Edit::Pattern>(random() % 7);
            spec.normalizer.push_back(
                Edit{pattern, pattern == Edit::Pattern::literal ? "ab" : "", random() % 2 ? " " : "\u2581"});
        }
    }
    const bool has_bytes = spec.words == PipelineSpec::Words::pattern;
    const Spelling spelling = has_bytes ? Spelling::bytes : Spelling::space_sign;
    return make_pipeline(spec, make_vocabulary(seed, spelling, !has_bytes && random() % 2, parts), kernels);
}

}  // namespace tokembed::fuzz
