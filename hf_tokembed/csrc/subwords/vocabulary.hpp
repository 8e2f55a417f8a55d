// A BPE or Unigram model as the reference saves it, and how its tokens spell text.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "subwords/strings.hpp"

namespace tokembed {

struct Merge {
    int32_t left, right, result;
};

struct Vocabulary {
    // BPE numbers tokens and merges in 21 bits.
    static constexpr size_t kMaxSize = 1'000'000;

    Strings tokens;  // by id, and indexed
    int32_t unknown_id = Strings::kNone;
    bool byte_fallback = false;

    std::vector<double> scores;  // by id, for Unigram. Without any it is BPE.

    std::vector<Merge> merges;  // the first applies first
    bool fuse_unknown = false;
    bool ignore_merges = false;  // for a word that is a token

    // Throws InputError unless the two and their join are tokens.
    void add_merge(std::string_view left, std::string_view right);

    // The id of <0x41> and its like.
    int32_t byte_token(uint8_t byte) const;
};

// The word models work on the text's own bytes, and not on what the reference turns them into.
enum class Spelling {
    bytes,       // a letter for each byte
    space_sign,  // a sign for the space
};

// The text that `token` stands for, unless no text is spelled so.
std::optional<std::string> spelled(std::string_view token, Spelling spelling);
// The letter that stands for `byte`.
char32_t byte_letter(uint8_t byte);
// How many bytes the reference's spelling has for one of ours.
uint32_t spelled_size(uint8_t byte, Spelling spelling);

// What each token stands for, or nothing. Not yet indexed.
Strings spell_all(const Strings& tokens, Spelling spelling);

}  // namespace tokembed
