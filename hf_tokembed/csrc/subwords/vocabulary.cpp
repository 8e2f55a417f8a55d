#include "subwords/vocabulary.hpp"

#include <array>

#include "errors.hpp"
#include "text/steps.hpp"

namespace tokembed {
namespace {

// Bytes that are printable in Latin-1 stand for themselves, and the others take the letters from U+0100 in turn.
constexpr auto kLetters = [] {
    std::array<char32_t, 256> letters{};
    char32_t next = 0x100;
    for (char32_t byte = 0; byte < 256; ++byte) {
        letters[byte] = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD) ? byte : next++;
    }
    return letters;
}();

constexpr auto kBytes = [] {
    std::array<int16_t, 0x144> bytes{};
    for (int16_t& byte : bytes) byte = -1;
    for (size_t byte = 0; byte < 256; ++byte) bytes[kLetters[byte]] = static_cast<int16_t>(byte);
    return bytes;
}();

}  // namespace

void Vocabulary::add_merge(std::string_view left, std::string_view right) {
    const std::string joined = std::string(left).append(right);
    const auto id_of = [&](std::string_view token) {
        const int32_t id = tokens.find(token);
        if (id != Strings::kNone) return id;
        throw InputError("merge " + std::to_string(merges.size()) + " needs the token \"" + std::string(token) +
                         "\", which is not in the vocabulary. Restore the file.");
    };
    merges.push_back({id_of(left), id_of(right), id_of(joined)});
}

int32_t Vocabulary::byte_token(uint8_t byte) const {
    constexpr std::string_view kDigits = "0123456789ABCDEF";
    return tokens.find(std::string{'<', '0', 'x', kDigits[byte >> 4], kDigits[byte & 15], '>'});
}

std::optional<std::string> spelled(std::string_view token, Spelling spelling) {
    std::string text;
    for (size_t at = 0; at < token.size();) {
        const Char c = read_utf8(bytes_of(token) + at, token.size() - at);
        if (spelling == Spelling::bytes) {
            if (c.code >= kBytes.size() || kBytes[c.code] < 0) return std::nullopt;
            text += static_cast<char>(kBytes[c.code]);
        } else {
            if (c.code == ' ') return std::nullopt;
            text += c.code == kSpaceSign ? " " : token.substr(at, c.width);
        }
        at += c.width;
    }
    return text;
}

char32_t byte_letter(uint8_t byte) { return kLetters[byte]; }

uint32_t spelled_size(uint8_t byte, Spelling spelling) {
    return utf8_width(spelling == Spelling::bytes ? kLetters[byte] : byte == ' ' ? kSpaceSign : 0);
}

Strings spell_all(const Strings& tokens, Spelling spelling) {
    Strings texts;
    for (size_t id = 0; id < tokens.size(); ++id) texts.push(spelled(tokens[id], spelling).value_or(""));
    return texts;
}

}  // namespace tokembed
