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
};

// What to leave out, as a set of bits.
enum Skip : unsigned { kSkipSpecial = 1, kSkipTags = 2 };

class Decoder {
public:
    // A later entry replaces an earlier one with its id. Ids below `size` that have none decode to nothing.
    Decoder(const std::vector<Entry>& entries, size_t size, const std::vector<int32_t>& special_ids,
            const std::vector<int32_t>& tag_ids, const Joining& joining);

    // Replaces `out` with the text of the ids before the first `stop_id`. Throws InputError on one outside the table.
    void decode(const int64_t* ids, size_t count, unsigned skip, std::optional<int64_t> stop_id,
                Buffer<char>& out) const;

private:
    static constexpr unsigned kSkipAlways = 4;

    struct Forms {
        uint32_t start = 0;  // in `text_`: the token after another, then the token at the start of a text
        uint32_t later_size = 0, first_size = 0;
        uint32_t skip = kSkipAlways;
    };

    std::string text_;
    std::vector<Forms> forms_;
};

// One token's text, `first` or after another.
std::string joined_form(std::string token, bool first, const Joining& joining);

}  // namespace tokembed
