// From ids back to text.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "buffer.hpp"
#include "spec.hpp"

namespace tokembed {

// How tokens are joined.
struct Joining {
    std::string separator;              // before each token but the first
    std::optional<std::string> prefix;  // a later token that starts with it loses it, and takes no separator
    bool cleanup = false;               // close up punctuation and English contractions

    // What BPE's and Unigram's tokens spell: a byte with each letter, a space with a sign, a byte with <0x41>.
    enum class Reading { plain, bytes, signs, signs_and_bytes } reading = Reading::plain;
    bool drops_first_space = false;
    // As the `tokenizers` library, pass over the ids of a model's spare rows. Leave rows with tags to the caller.
    bool as_library = false;
};

// What to leave out, as a set of bits.
enum Skip : unsigned { kSkipSpecial = 1, kSkipTags = 2 };

class Decoder {
public:
    // A later entry replaces an earlier one with its id. Ids below `size` that have none decode to nothing.
    Decoder(const std::vector<Entry>& entries, size_t size, const std::vector<int32_t>& special_ids,
            const std::vector<int32_t>& tag_ids, const Joining& joining);

    // Replaces `out` with the text of the ids before the first `stop_id`. It may not be valid UTF-8.
    // Throws InputError on an id outside the table. Returns false for a row that `as_library` leaves to the caller.
    bool decode(const int64_t* ids, size_t count, unsigned skip, std::optional<int64_t> stop_id,
                Buffer<char>& out) const;

private:
    static constexpr unsigned kSkipAlways = 4, kByte = 8;

    struct Forms {
        uint32_t start = 0;  // in `text_`: the token after another, then the token at the start of a text
        uint32_t later_size = 0, first_size = 0;
        uint32_t skip = kSkipAlways;
    };

    bool as_library_, strips_;
    std::string text_;
    std::vector<Forms> forms_;
};

// One token's text, `first` or after another.
std::string joined_form(std::string token, bool first, const Joining& joining);

}  // namespace tokembed
