// Gives words their tokens and places, through the caches.
#pragma once

#include "pieces/tokens.hpp"
#include "subwords/long_word_cache.hpp"
#include "subwords/word_model.hpp"
#include "text/steps.hpp"

namespace tokembed {

struct WordCaches {
    WordCache short_words;
    LongWordCache long_words;

    bool is_spent() const { return short_words.is_spent(); }
};

// Words that lie in normalised text.
struct Words {
    const Text& source;
    const uint8_t* bytes;
    const uint32_t* origins;  // beside `bytes`, if the tokens are aligned
    const uint32_t *starts, *ends;
    size_t count;
    bool are_one;  // they are parts of one word, which they leave open
};

class WordSplitter {
public:
    WordSplitter(const WordModel& model, const Kernels& kernels, Current<WordCaches>& current, Tokens& out,
                 Pulse& pulse)
        : model_(model), kernels_(kernels), current_(current), out_(out), space_{pulse} {}
    ~WordSplitter();

    void split(const Words& words);

private:
    static constexpr size_t kGroup = 256;  // words whose cache lines are asked for together

    template <bool Aligned>
    void split_group(const Words& words, size_t first, size_t count);
    struct Split {
        size_t count;
        bool is_regular = true;  // the sizes of its tokens give their extents
        bool is_firm = true;     // it holds wherever these bytes are a word or a part of one
    };

    Split split_word(const WordCache::Probe& probe, std::string_view word, uint64_t hash, int32_t* ids, bool is_part);
    std::optional<size_t> split_in_parts(std::string_view word, int32_t* ids);
    void place_irregular(const Words& words, size_t index, int32_t* ids);
    void place(const Words& words, size_t first_word, const uint8_t* numbers, const int32_t* ids, size_t count);

    const WordModel& model_;
    const Kernels& kernels_;
    Current<WordCaches>& current_;
    Tokens& out_;
    Workspace space_;
    std::shared_ptr<WordCaches> caches_;
    size_t refusals_ = 0;
    Buffer<uint8_t> numbers_;  // for each token that has no place yet, its word's number in the group
    Buffer<Extent> extents_;
};

}  // namespace tokembed
