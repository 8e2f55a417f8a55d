// Gives words their tokens and places, through the caches.
#pragma once

#include "subwords/long_word_cache.hpp"
#include "subwords/word_group.hpp"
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
    const uint8_t* bytes;
    const uint32_t* origins;  // beside `bytes`, if the tokens are aligned
    const uint32_t *starts, *ends;
    size_t count;
    // They are words, or the parts of one word which they leave open, or parts of words that each start with a space.
    enum class Kind { words, one_word, parts } kind;
};

// What is added may be held back until `flush`. So the words of several short texts, or of the short stretches between
// added tokens, wait for memory together.
class WordSplitter {
public:
    WordSplitter(const WordModel& model, Current<WordCaches>& current, Tokens& out, Pulse& pulse)
        : model_(model), current_(current), out_(out), space_{pulse} {}
    ~WordSplitter();

    void add(const Words& words);
    void add(const Cut& cut);
    // Closes the word that `one_word` left open.
    void end_word();
    void flush();

private:
    // One thing that was added. Its words, if it has any, end at `end` among those held.
    struct Held {
        enum class Kind { words, cut, word_end } kind;
        uint32_t end;
        Words::Kind words;
        Cut cut;
    };

    // A word that the short words' cache lacks.
    struct Miss {
        Split split;
        uint64_t hash;
    };
    // One that waits for a new word to be split.
    struct Wait {
        uint16_t miss, word;
    };

    std::string_view word(size_t i) const { return view_of(&bytes_[starts_[i]], ends_[i] - starts_[i]); }

    void split_group(size_t first, size_t count);
    void find_splits(size_t first, const WordGroup& group, Miss* misses);
    void remember(const NewWord& word, const Split& split);
    void take_until(size_t word);
    void number_words(size_t from, size_t to, int32_t* numbers);
    void add_alone(size_t index, const Split& split, int32_t number);

    const WordModel& model_;
    Current<WordCaches>& current_;
    Tokens& out_;
    Workspace space_;
    std::shared_ptr<WordCaches> caches_;
    size_t refusals_ = 0;

    Buffer<Held> held_;
    Buffer<uint8_t> bytes_;
    Buffer<uint32_t> origins_, starts_, ends_;
    size_t next_held_ = 0;  // the first that has not given all its tokens
    size_t stretch_ = 0;    // its first word

    Buffer<Miss> misses_;
    Buffer<WordGroup::Given> given_;
    Buffer<Wait> waits_;
    Buffer<uint16_t> loners_;  // the misses that their group cannot write or place
    Buffer<NewWord> new_words_;
    Buffer<int32_t> new_ids_, measured_ids_, numbers_;
    Buffer<Extent> extents_;
    Buffer<uint16_t> marks_;
    uint16_t latest_[256] = {};  // by hash, the new word that may be the same as another in its group
    size_t summed_ = 0;          // the part after the latest that was not firm
    double sum_ = 0;             // the score of its word before it
};

}  // namespace tokembed
