// The WordPiece vocabulary, arranged for splitting one normalised word.
#pragma once

#include <array>
#include <vector>

#include "spec.hpp"
#include "text.hpp"
#include "trie.hpp"

namespace tokembed {

// Most words are one short piece. This table answers for them from one cache line; the trie holds every piece,
// so a word that finds no room here is only slower. Words are read with up to 16 bytes to spare.
class WholeWords {
public:
    static constexpr size_t kMaxLength = 13;

    struct Key {
        uint64_t head;  // eight bytes, with FF after the word's end
        uint64_t tail;  // five more, above the 24 bits where a slot keeps its id
    };

    explicit WholeWords(size_t count);
    void add(const std::string& word, int32_t id);

    // A copy that a loop can keep in registers.
    struct View {
        const Key* slots;
        unsigned shift;

        size_t home(Key key) const {
            return static_cast<size_t>((key.head * 0x9E3779B97F4A7C15u + key.tail * 0xC2B2AE3D27D4EB4Fu) >> shift);
        }
        bool get(size_t slot, Key key, int32_t& id) const {
            const uint64_t rest = slots[slot].tail ^ key.tail;
            id = static_cast<int32_t>(rest & 0xFFFFFF);
            return ((slots[slot].head ^ key.head) | rest >> 24) == 0;
        }
    };
    View view() const { return {slots_.data(), shift_}; }

    // A word that is too long gets a key that no slot has.
    static Key key(const uint8_t* word, size_t length) {
        const Key& filler = kFillers[std::min(length, kMaxLength + 1)];
        return {load<uint64_t>(word) | filler.head, (load<uint64_t>(word + 8) | filler.tail) << 24};
    }

private:
    static constexpr Key kEmpty{~uint64_t{0}, 0};
    static const std::array<Key, kMaxLength + 2> kFillers;

    std::vector<Key> slots_;
    unsigned shift_;
};

class Pieces {
public:
    Pieces(const std::vector<Entry>& vocabulary, const WordPieceSpec& spec);

    const WholeWords& whole_words() const { return whole_words_; }

    // Writes the ids of the word's longest-match pieces, or one unknown id, and returns their count.
    // With `ends`, it also writes where each piece ends in the word.
    size_t split(const uint8_t* word, size_t length, int32_t* ids, uint32_t* ends) const;

private:
    WholeWords whole_words_;
    Trie trie_;  // by characters: the pieces that start a word, and under the second root those that continue one
    uint64_t max_word_length_;
    int32_t unknown_id_;
};

}  // namespace tokembed
