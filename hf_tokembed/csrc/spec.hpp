// What an engine is built from, and what a call may choose. Strings are UTF-8.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "text/normalizer.hpp"

namespace tokembed {

struct Entry {
    std::string token;
    int32_t id;
};

struct AddedToken {
    std::string content;
    int32_t id;
    bool single_word, lstrip, rstrip, normalized, special;
};

struct Tag {
    std::string name;
    int32_t opener, closer;
};

// One part of a row: a special token, or the sample's text of this number.
struct Slot {
    static constexpr int kSpecial = -1;
    int text;
    int32_t id;
    int32_t type;
    int32_t overflow_type;  // the reference gives a text its template's type id in the text's first window only
};
using Layout = std::vector<Slot>;

inline bool is_text(const Slot& slot) { return slot.text != Slot::kSpecial; }

struct WordPieceSpec {
    NormalizerSpec normalizer;
    std::string prefix = "##";
    uint64_t max_word_length = 100;
    int32_t unknown_id = 0;
    bool tags_split_tokens = true;
};

struct CharacterSpec {
    enum class OnUnknown { error, unk, random } on_unknown = OnUnknown::error;
    int32_t unknown_id = 0;
    uint64_t seed = 0;
};

// None of these changes a result. Tests shrink the sizes, so that short texts cross every boundary.
struct Tuning {
    bool vectorized = true;
    uint32_t chunk = 16384;  // units of a text normalised at a time
    uint32_t block = 16384;  // units of a batch that a thread takes at a time
};

struct Pipeline;

struct EngineSpec {
    std::vector<Entry> vocabulary;  // ids are below kIdLimit, here and in the rest
    std::optional<WordPieceSpec> word_piece;
    std::optional<CharacterSpec> characters;
    // BPE or Unigram, with a vocabulary of its own. With none of the three, the pieces come from another library.
    std::shared_ptr<const Pipeline> pipeline;
    std::vector<AddedToken> added_tokens;
    std::vector<Tag> tags;
    Layout layouts[2][2];  // [pair][with special tokens]; each holds each of its texts once
    // RoBERTa's post-processor leaves a token's surrounding spaces out of its offsets,
    // but may let the first token keep one.
    bool trim_offsets = false;
    bool keep_first_space = false;
    Tuning tuning;

    // Otherwise the markup is taken out, the plain text is split, and a tag covers the tokens that it overlaps.
    bool tags_split_tokens() const { return characters || (word_piece && word_piece->tags_split_tokens); }
};

enum class Truncation { none, longest_first, only_first, only_second, only_segment };
enum class Padding { none, longest, max_length };
enum class BadTags { error, repair, keep };

struct Options {
    bool special_tokens = true;
    bool split_special_tokens = false;

    Truncation truncation = Truncation::none;
    int64_t cut_segment = 0;  // for only_segment; negative counts from the end
    uint64_t max_length = 0;
    bool truncate_left = false;
    bool overflow = false;
    uint64_t stride = 0;

    Padding padding = Padding::none;
    uint64_t pad_multiple = 0;
    bool pad_left = false;
    int32_t pad_id = 0;
    int32_t pad_type = 0;

    bool tag_tokens = true;
    bool pad_spans = false;
    BadTags bad_tags = BadTags::error;

    int32_t separator_id = -1;
    uint32_t separator_count = 1;  // how many of them part one segment from the next

    bool label_all_tokens = false;
    bool longest_label_wins = false;

    bool aligned = false;  // record offsets and word ids
    bool byte_offsets = false;
    bool surfaces = false;  // ask another library for its tokens' texts
};

}  // namespace tokembed
