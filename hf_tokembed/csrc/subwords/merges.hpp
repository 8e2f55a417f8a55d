// BPE's merging: the pair of the lowest rank first, and the leftmost among equals.
//
// It works on symbols. A token that a word starts out with is its id. A merged one is `first_merged` plus the rank of
// its merge, so that one lookup gives both the order and the result.
#pragma once

#include <cstdint>

#include "pieces/table.hpp"
#include "subwords/word_model.hpp"

namespace tokembed {

class Merges {
public:
    static constexpr uint32_t kNone = (1 << 21) - 1;

    explicit Merges(size_t most);

    void add(uint32_t left, uint32_t right, uint32_t merged);

    // The symbol that the two merge into, or kNone. A pair is in one of two places, so this takes no branch. Most pairs
    // are in neither, and the filter sends those to the first slot, which spares them two misses of the CPU's cache.
    uint32_t find(uint32_t left, uint32_t right) const {
        const uint64_t key = key_of(left, right), hash = key * multiplier_, bits = filter_bits(hash);
        const size_t keep = size_t{0} - ((filter_[filter_word(hash)] & bits) == bits);
        const uint64_t a = slots_[place(hash, 0) & keep] ^ key, b = slots_[place(hash, 1) & keep] ^ key;
        const uint64_t found = a < b ? a : b;
        return static_cast<uint32_t>(found < kNone ? found : kNone);
    }

    // Merges in place, and returns how many symbols are left. With `firsts`, it writes where each of those started.
    size_t apply(uint32_t* symbols, size_t count, uint32_t* firsts, Workspace& space) const {
        return count <= kFew ? apply_to_few(symbols, count, firsts) : apply_to_many(symbols, count, firsts, space);
    }

private:
    static constexpr size_t kFew = 128;
    static constexpr uint64_t kEmpty = ~uint64_t{0};

    static uint64_t key_of(uint32_t left, uint32_t right) { return (uint64_t{left} << 21 | right) << 21; }
    size_t place(uint64_t hash, int which) const {
        const uint64_t bits = which ? (hash ^ hash >> 32) * 0xC2B2AE3D27D4EB4Fu : hash;
        return static_cast<size_t>((bits >> 32) * slots_.size() >> 32);
    }
    size_t filter_word(uint64_t hash) const { return static_cast<size_t>((hash >> 32) * filter_.size() >> 32); }
    static uint64_t filter_bits(uint64_t hash) {
        return uint64_t{1} << (hash >> 32 & 63) | uint64_t{1} << (hash >> 38 & 63);
    }
    void insert(uint64_t entry);
    size_t apply_to_few(uint32_t* symbols, size_t count, uint32_t* firsts) const;
    size_t apply_to_many(uint32_t* symbols, size_t count, uint32_t* firsts, Workspace& space) const;

    Table<uint64_t> slots_;  // a cuckoo table of the left symbol, the right one and the merged one
    Table<uint64_t> filter_;
    uint64_t multiplier_ = 0x9E3779B97F4A7C15u;
};

}  // namespace tokembed
