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

    // The same ends, for a word of under 256 bytes whose `count` pieces are known.
    void measure(const int32_t* ids, size_t count, uint32_t length, uint32_t* ends) const {
        for (uint32_t k = 0, end = 0; k + 1 < count; ++k) {
            ends[k] = end += static_cast<uint8_t>(lengths_[static_cast<size_t>(ids[k])] - (k ? prefix_length_ : 0));
        }
        ends[count - 1] = length;
    }

    // A lone character is a word of one three-byte character, as most are in Chinese. It needs no search and no cache.
    static bool is_lone_character(const uint8_t* word, size_t length) { return (length == 3) & (*word >= 0xE0); }
    int32_t lone_id(const uint8_t* word) const { return lone_ids_[lone_code(word)]; }

private:
    static size_t lone_code(const uint8_t* word) {
        return (word[0] & 0x0Fu) << 12 | (word[1] & 0x3Fu) << 6 | (word[2] & 0x3Fu);
    }

    Trie trie_;  // by characters: the pieces that start a word, and under the second root those that continue one
    uint64_t max_word_length_;
    int32_t unknown_id_;
    std::vector<uint8_t> lengths_;  // by id, each token's bytes modulo 256
    size_t prefix_length_;
    std::vector<int32_t> lone_ids_;  // by code point
};

}  // namespace tokembed
