// The WordPiece vocabulary, arranged for splitting one normalised word.
#pragma once

#include <vector>

#include "spec.hpp"
#include "text/text.hpp"
#include "text/trie.hpp"

namespace tokembed {

class Pieces {
public:
    Pieces(const std::vector<Entry>& vocabulary, const WordPieceSpec& spec);

    // Writes the ids of the word's longest-match pieces, or one unknown id, and returns their count.
    // With `ends`, it also writes where each piece ends in the word.
    size_t split(const uint8_t* word, size_t length, int32_t* ids, uint32_t* ends) const;

private:
    Trie trie_;  // by characters: the pieces that start a word, and under the second root those that continue one
    uint64_t max_word_length_;
    int32_t unknown_id_;
};

}  // namespace tokembed
