// BPE's merging: the pair of the lowest rank first, and the leftmost among equals.
//
// It works on symbols. Merged ones are numbered in the order of their merges, so that one lookup gives both the rank
// and the result.
#pragma once

#include <cstdint>

#include "pieces/table.hpp"
#include "subwords/word_model.hpp"

namespace tokembed {

class Merges {
public:
    static constexpr uint32_t kNone = (1 << 21) - 1;
    // Pairs of symbols below this are also in a plain table. Most words start out as nothing else.
    static constexpr uint32_t kSmall = 0x100;

    explicit Merges(size_t most);

    void add(uint32_t left, uint32_t right, uint32_t merged);

    // The symbol that the two merge into, or kNone.
    uint32_t find(uint32_t left, uint32_t right) const { return find(pair_of(left, right)); }

    // Merges within each run. A merged symbol takes the place of its first part, and kNone those of the others.
    void apply(uint32_t* symbols, const Run* runs, size_t count, Workspace& space) const;

private:
    static constexpr uint64_t kEmpty = ~uint64_t{0};

    // Each entry is a left symbol, a right one and the merged one. Few buckets are full, and those go on in the next.
    struct Bucket {
        uint64_t entries[4] = {kEmpty, kEmpty, kEmpty, kEmpty};
    };

    static uint64_t pair_of(uint32_t left, uint32_t right) { return (uint64_t{left} << 21 | right) << 21; }
    static uint64_t hash(uint64_t pair) { return (pair >> 21) * 0x9E3779B97F4A7C15u >> 32; }
    size_t home(uint64_t pair) const { return static_cast<size_t>(hash(pair) * buckets_.size() >> 32); }
    size_t filter_word(uint64_t pair) const { return static_cast<size_t>(hash(pair) * filter_.size() >> 32); }
    static uint64_t filter_bits(uint64_t pair) {
        return uint64_t{1} << (hash(pair) & 63) | uint64_t{1} << (hash(pair) >> 6 & 63);
    }

    uint32_t find(uint64_t pair) const {
        for (size_t at = home(pair);; at = at + 1 < buckets_.size() ? at + 1 : 0) {
            uint64_t least = kNone;
            for (const uint64_t entry : buckets_[at].entries) least = (entry ^ pair) < least ? entry ^ pair : least;
            // This is one branch, which is seldom taken.
            if ((least != kNone) + (buckets_[at].entries[3] >> 63)) return static_cast<uint32_t>(least);
        }
    }
    void look_up(uint64_t* pairs, size_t count, float* keys) const;
    size_t apply_in_turns(uint32_t* symbols, const Run* runs, size_t count) const;
    void apply_to_many(uint32_t* symbols, uint32_t size, Workspace& space) const;

    Table<Bucket> buckets_;
    Table<uint64_t> filter_;  // a Bloom filter, which spares most pairs the way to their bucket
    Table<uint32_t> small_pairs_{kSmall * kSmall};
};

}  // namespace tokembed
