// A group of words on their way through the word cache, to their ids and their places.
// No loop here stores at a place that it has only just loaded, which would hold up every later load.
#pragma once

#include "pieces/tokens.hpp"
#include "pieces/word_cache.hpp"

namespace tokembed {

class WordGroup {
public:
    static constexpr size_t kMost = 4096;
    static constexpr uint32_t kMostTokens = 128;  // of a word that is given its ids

    // The ids of a word that the cache lacks.
    struct Given {
        WordCache::Ids first;
        const void* all;
    };

    // Looks up the words that lie from `starts` to `ends` in `bytes`.
    WordGroup(WordCache& cache, const uint8_t* bytes, const uint32_t* starts, const uint32_t* ends, size_t count,
              Buffer<Given>& scratch);

    // The words that the cache lacks, in order. Each must be given ids, which must last until they are written.
    size_t missed() const { return missed_; }
    size_t miss(size_t k) const { return misses_[k]; }
    void give(size_t k, const void* ids, uint32_t count) {
        given_[k].all = ids;
        given_[k].first.assign(ids, count);
        ids_[misses_[k]] = &given_[k].first;
    }
    // Comes after the last `give`.
    void count_tokens();

    // Appends the ids of the words [from, to). Ranges must ascend.
    void write(size_t from, size_t to, Buffer<int32_t>& out);
    // Appends their places, given their `ids`, by id the bytes that a token covers, and each word's number.
    void place(size_t from, size_t to, const int32_t* ids, const uint8_t* sizes, const uint32_t* origins,
               const int32_t* numbers, Buffer<uint16_t>& scratch, Buffer<Place>& out) const;

private:
    static constexpr size_t kStep = 4;

    const uint32_t* const starts_;
    const size_t count_;
    size_t missed_ = 0, long_count_ = 0, next_long_ = 0;
    uint16_t misses_[kMost];
    uint16_t longs_[kMost];  // the misses that have more than their first ids
    Given* given_;
    const WordCache::Ids* ids_[kMost + kStep];
    uint32_t before_[kMost + kStep];  // the tokens before each word
};

}  // namespace tokembed
