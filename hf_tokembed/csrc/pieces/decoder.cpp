#include "pieces/decoder.hpp"

#include <charconv>

#include "errors.hpp"
#include "subwords/vocabulary.hpp"
#include "text/steps.hpp"

namespace tokembed {
namespace {

// Most tokens are this short, and a copy of fixed size needs no call or branch.
constexpr size_t kShort = 16;

void clean_up(std::string& text) {
    static constexpr std::string_view kRules[][2] = {
        {" .", "."},   {" ?", "?"},           {" !", "!"},   {" ,", ","},     {" ' ", "'"},   {" n't", "n't"},
        {" 'm", "'m"}, {" do not", " don't"}, {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"}};
    if (text.find_first_of(".?!,'") == std::string::npos && text.find(' ', 1) == std::string::npos) return;
    for (const auto& [old_text, new_text] : kRules) {
        for (size_t at = 0; (at = text.find(old_text, at)) != std::string::npos; at += new_text.size()) {
            text.replace(at, old_text.size(), new_text);
        }
    }
}

// The reference also takes a plus sign for the first digit.
std::optional<char> byte_of(std::string_view token, const Joining& joining) {
    const bool has_frame = token.size() == 6 && token.substr(0, 3) == "<0x" && token[5] == '>';
    uint8_t byte = 0;
    if (joining.reading != Joining::Reading::signs_and_bytes || !has_frame ||
        std::from_chars(&token[3] + (token[3] == '+'), &token[5], byte, 16).ptr != &token[5]) {
        return std::nullopt;
    }
    return static_cast<char>(byte);
}

// A run of byte tokens that is not UTF-8 as a whole gives U+FFFD for each.
void mend_bytes(Buffer<char>& out, size_t count) {
    const Text run = Text::of_utf8({out.data() + out.size() - count, count});
    uint32_t at = 0;
    while (at < run.size && run.at(at).width == utf8_width(run.at(at).code)) at += run.at(at).width;
    if (at == run.size) return;
    out.resize(out.size() - count);
    while (count-- > 0) out.append("\xEF\xBF\xBD", 3);
}

}  // namespace

std::string joined_form(std::string token, bool first, const Joining& joining) {
    using Reading = Joining::Reading;
    if (joining.reading == Reading::bytes) return spelled(token, Spelling::bytes).value_or(token);
    if (const std::optional<char> byte = byte_of(token, joining)) return {*byte};
    if (joining.reading != Reading::plain) {
        const bool drops_all = first && joining.drops_first_space && joining.reading == Reading::signs;
        return replaced(token, kSpaceSignBytes, drops_all ? "" : " ");
    }
    if (!first) {
        const bool continues = joining.prefix && token.compare(0, joining.prefix->size(), *joining.prefix) == 0;
        token = continues ? token.substr(joining.prefix->size()) : joining.separator + token;
    }
    if (joining.cleanup) clean_up(token);
    return token;
}

Decoder::Decoder(const std::vector<Entry>& entries, size_t size, const std::vector<int32_t>& special_ids,
                 const std::vector<int32_t>& tag_ids, const Joining& joining)
    : as_library_(joining.as_library),
      strips_(joining.reading == Joining::Reading::signs_and_bytes && joining.drops_first_space),
      forms_(size) {
    for (const auto& [token, id] : entries) {
        const std::string later = joined_form(token, false, joining), first = joined_form(token, true, joining);
        if (text_.size() + later.size() + first.size() > kMaxOutputTokens) {
            throw InputError("The vocabulary's tokens come to over 1 GiB of text. Use a smaller one.");
        }
        forms_.at(static_cast<size_t>(id)) = {static_cast<uint32_t>(text_.size()), static_cast<uint32_t>(later.size()),
                                              static_cast<uint32_t>(first.size()), byte_of(token, joining) ? kByte : 0};
        text_.append(later).append(first);
    }
    text_.append(kShort, '\0');
    for (const int32_t id : special_ids) forms_.at(static_cast<size_t>(id)).skip |= kSkipSpecial;
    for (const int32_t id : tag_ids) forms_.at(static_cast<size_t>(id)).skip = kSkipTags;
}

bool Decoder::decode(const int64_t* ids, size_t count, unsigned skip, std::optional<int64_t> stop_id,
                     Buffer<char>& out) const {
    out.resize(0);
    bool first = true;
    size_t bytes = 0;
    for (size_t i = 0; i < count; ++i) {
        const int64_t id = ids[i];  // once, since another thread may be writing to the caller's array
        if (id == stop_id) break;
        if (static_cast<uint64_t>(id) >= forms_.size()) {
            if (as_library_ && id >> 32 == 0) continue;
            throw InputError("the id " + std::to_string(id) + " at position " + std::to_string(i) +
                             " is outside the vocabulary. Give ids from 0 to " + std::to_string(forms_.size() - 1) +
                             (id == -100 ? ", and replace the -100 of ignored labels with the pad id." : "."));
        }
        const Forms& forms = forms_[static_cast<size_t>(id)];
        if (forms.skip & (skip | kSkipAlways)) continue;
        if (forms.skip & kSkipTags && as_library_) return false;
        if (bytes && !(forms.skip & kByte)) mend_bytes(out, std::exchange(bytes, 0));
        bytes += (forms.skip & kByte) != 0;
        const char* text = text_.data() + forms.start + (first ? forms.later_size : 0);
        const size_t size = first ? forms.first_size : forms.later_size;
        char* to = out.spare(size + kShort);
        size <= kShort ? std::memcpy(to, text, kShort) : std::memcpy(to, text, size);
        out.end_at(to + size);
        first = false;
    }
    if (bytes) mend_bytes(out, bytes);
    if (strips_ && out.size() > 0 && out[0] == ' ') out.drop_front(1);
    return true;
}

}  // namespace tokembed
