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
    // They are words, or the parts of one word which they leave open, or parts of words that each start with a space.
    enum class Kind { words, one_word, parts } kind;

    std::string_view operator[](size_t i) const { return view_of(bytes + starts[i], ends[i] - starts[i]); }
};

class WordSplitter {
public:
    WordSplitter(const WordModel& model, Current<WordCaches>& current, Tokens& out, Pulse& pulse)
        : model_(model), current_(current), out_(out), space_{pulse} {}
    ~WordSplitter();

    // Added tokens can part a text into stretches of a few words, as Gemma's do source code. Those may be held back
    // until `flush`, so that they are looked up together. The stretch before a flush `is_last`.
    void add(const Words& words, bool is_last);
    void add(const Cut& cut);
    void flush();

private:
    // Words whose cache lines are asked for together. With places there are fewer, so that a byte can number them.
    static constexpr size_t kGroup = 1024, kAlignedGroup = 256;

    void hold(const uint8_t* bytes, const uint32_t* starts, const uint32_t* ends, size_t count);
    void split(const Words& words);
    template <bool Aligned>
    void split_group(const Words& words, size_t first, size_t count);
    void find_splits(const Words& words, size_t first, const WordCache::Probe* probes, const uint16_t* misses,
                     size_t count, Split* splits);
    Split remember(const NewWord& word, const int32_t* ids, const WordCache::Probe& probe);
    size_t measure(const Words& words, size_t index, bool is_firm, int32_t* ids);
    void number_words(const Words& words, size_t first, size_t count, int32_t* numbers);
    void place_measured(const Words& words, size_t index, int32_t number, const int32_t* ids, size_t count);
    void place(const Words& words, size_t first, const int32_t* numbers, const int32_t* ids, size_t count);

    const WordModel& model_;
    Current<WordCaches>& current_;
    Tokens& out_;
    Workspace space_;
    std::shared_ptr<WordCaches> caches_;
    size_t refusals_ = 0;
    Buffer<uint8_t> owners_;  // for each token that has no place yet, its word's index in the group
    Buffer<uint8_t> held_bytes_;
    Buffer<uint32_t> held_starts_, held_ends_;
    Buffer<NewWord> new_words_;
    Buffer<int32_t> new_ids_, measured_ids_;
    Buffer<Extent> extents_;
    uint16_t latest_[256] = {};  // by hash, the new word that may be the same as another in its group
    size_t summed_ = 0;          // the part after the latest that was not firm
    double sum_ = 0;             // the score of its word before it
};

}  // namespace tokembed
