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

// One thread's room to work in.
struct Workspace {
    Pulse& pulse;
    Buffer<uint32_t> numbers{};
    Buffer<uint64_t> heap{};
    Buffer<double> scores{};
    bool was_close = false;  // the latest split met two sums that rounding could have put in another order
};

class WordModel {
public:
    explicit WordModel(Strings spelled) : texts(std::move(spelled)) {}
    virtual ~WordModel() = default;

    // Writes the ids and returns their count, which is at most the word's size. Both may be overrun by `kSlack`.
    virtual size_t split(std::string_view word, uint64_t hash, int32_t* ids, Workspace& space) const = 0;
    // The same, slowly, with each token's extent.
    virtual size_t measure(std::string_view word, int32_t* ids, Extent* extents, Workspace& space) const = 0;

    Strings texts;  // by id, what each token stands for
    // By id, the bytes that a token covers, or zero if that varies. Where these add up to a word, they are its extents.
    std::vector<uint8_t> sizes;
    // A token that shows the text which it stands in for, as Unigram's unknown one does.
    int32_t shows_text = Strings::kNone;
    // If it has a value, a word gives the same tokens when it is cut into the parts that this finds.
    std::optional<Spacing> parts;
    // The same for a word of up to `kMostForLooseParts` bytes, unless the split of a part after the first was close.
    static constexpr uint32_t kMostForLooseParts = 256;
    std::optional<Spacing> loose_parts;
};

std::unique_ptr<WordModel> make_bpe(const Vocabulary& vocabulary, Spelling spelling);
std::unique_ptr<WordModel> make_unigram(const Vocabulary& vocabulary);

}  // namespace tokembed
