// The last part of a pipeline: from one word to its tokens.
#pragma once

#include <memory>
#include <vector>

#include "buffer.hpp"
#include "parallel.hpp"
#include "subwords/vocabulary.hpp"
#include "text/word_patterns.hpp"

namespace tokembed {

// The bytes of a word that a token covers, from `first` to `last` inclusive.
struct Extent {
    uint32_t first, last;
};

// A word that no cache holds. The model fills in all but its text and its hash.
struct NewWord {
    std::string_view text;
    uint64_t hash;
    uint32_t place, count;  // of its ids, among those of all the new words
    bool is_regular;        // the sizes of its tokens add up to it, and so give their extents
    bool is_firm;           // false if two sums were so close that earlier parts of a word could change their order
};

// Symbols that may merge with each other, and with no others.
struct Run {
    uint32_t start, size;
};

// One thread's room to work in.
struct Workspace {
    Pulse& pulse;
    Buffer<uint32_t> numbers{};
    Buffer<Run> runs{};
    Buffer<uint64_t> heap{};
    Buffer<double> scores{};
};

class WordModel {
public:
    explicit WordModel(Strings spelled) : texts(std::move(spelled)) {}
    virtual ~WordModel() = default;

    // `ids` has room for one to each byte of the words. Words and ids may be overrun by `kSlack`.
    virtual void split(NewWord* words, size_t count, int32_t* ids, Workspace& space) const = 0;
    // Splits one word slowly, with each token's extent. Unigram adds its scores to `sum`.
    virtual size_t measure(std::string_view word, int32_t* ids, Extent* extents, double& sum,
                           Workspace& space) const = 0;

    Strings texts;  // by id, what each token stands for
    // By id, the bytes that a token covers, or zero if that varies. Where these add up to a word, they are its extents.
    std::vector<uint8_t> sizes;
    // A token that shows the text which it stands in for, as Unigram's unknown one does.
    int32_t shows_text = Strings::kNone;
    // If it has a value, a word gives the same tokens when it is cut into the parts that this finds.
    std::optional<Spacing> parts;
    // A word of up to `kMostForLooseParts` bytes may be cut between these and letters, if the later parts are firm.
    // That is more than a chunk of text has.
    static constexpr uint32_t kMostForLooseParts = 1 << 16;
    std::optional<AsciiSet> loosely_apart;

protected:
    bool adds_up(const NewWord& word, const int32_t* ids) const {
        size_t covered = 0;
        bool are_known = true;
        for (const int32_t* id = ids + word.place; id != ids + word.place + word.count; ++id) {
            covered += sizes[static_cast<size_t>(*id)];
            are_known &= sizes[static_cast<size_t>(*id)] > 0;
        }
        return are_known && covered == word.text.size();
    }
};

std::unique_ptr<WordModel> make_bpe(const Vocabulary& vocabulary, Spelling spelling);
std::unique_ptr<WordModel> make_unigram(const Vocabulary& vocabulary);

}  // namespace tokembed
