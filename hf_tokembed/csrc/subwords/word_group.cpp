#include "subwords/word_group.hpp"

namespace tokembed {

WordGroup::WordGroup(WordCache& cache, const uint8_t* bytes, const uint32_t* starts, const uint32_t* ends, size_t count,
                     Buffer<Given>& scratch)
    : starts_(starts), count_(count) {
    // Each word's cache line is asked for a block of words ahead, so that their misses overlap.
    constexpr size_t kBlock = 64;
    WordCache::Probe blocks[2][kBlock];
    WordCache::Entry* const entries = cache.entries();
    size_t missed = 0;
    for (size_t next = 0; next < count + kBlock; next += kBlock) {
        WordCache::Probe* probe = blocks[next / kBlock % 2];
        for (size_t i = next, end = std::min(next + kBlock, count); i < end; ++i, ++probe) {
            const WordCache::Key key = WordCache::key(bytes + starts[i], ends[i] - starts[i]);
            *probe = {key, entries + WordCache::home(key)};
            prefetch(probe->home);
        }
        if (next == 0) continue;
        const size_t first = next - kBlock;
        const WordCache::Probe* const probes = blocks[first / kBlock % 2];
        uint64_t strays = 0;
        for (size_t i = std::min(kBlock, count - first); i-- > 0;) {
            const WordCache::Probe own = probes[i];
            ids_[first + i] = &own.home->ids();
            strays = 2 * strays + own.home->lacks(own.key);
        }
        for (; strays; strays &= strays - 1) {
            const size_t i = lowest_bit(strays);
            const WordCache::Entry& other = cache.other_half(probes[i]);
            ids_[first + i] = &other.ids();
            misses_[missed] = static_cast<uint16_t>(first + i);
            missed += other.lacks(probes[i].key);
        }
    }
    given_ = scratch.spare(missed_ = missed);
}

void WordGroup::count_tokens() {
    std::fill_n(ids_ + count_, kStep, ids_[0]);
    uint32_t total = 0;
    for (size_t i = 0; i <= count_; i += kStep) {
        for (size_t k = i; k < i + kStep; ++k) {
            before_[k] = total;
            total += ids_[k]->count();
        }
    }
    size_t longs = 0;
    for (size_t k = 0; k < missed_; ++k) {
        longs_[longs] = static_cast<uint16_t>(k);
        longs += given_[k].first.count() > WordCache::kMaxPieces;
    }
    long_count_ = longs;
}

void WordGroup::write(size_t from, size_t to, Buffer<int32_t>& out) {
    constexpr uint32_t kWide = WordCache::kMaxPieces;
    const uint32_t base = before_[from], total = before_[to] - base;
    int32_t* const ids = out.spare(total + kWide);
    size_t word = from;
    for (; word + kStep <= to; word += kStep) {
        uint32_t at[kStep];
        for (size_t k = 0; k < kStep; ++k) at[k] = before_[word + k] - base;
        for (size_t k = 0; k < kStep; ++k) ids_[word + k]->write(ids + at[k]);
    }
    for (; word < to; ++word) ids_[word]->write(ids + (before_[word] - base));
    // The rest of a long word's ids must not run over those of the next word.
    for (; next_long_ < long_count_ && (word = misses_[longs_[next_long_]]) < to; ++next_long_) {
        const auto* const given = static_cast<const uint8_t*>(given_[longs_[next_long_]].all);
        int32_t* const own = ids + (before_[word] - base);
        const uint32_t last = before_[word + 1] - before_[word] - kWide;
        const auto copy = [&](uint32_t at) { std::memcpy(own + at, given + 4 * size_t{at}, 4 * kWide); };
        for (uint32_t at = 0; at < 4 * kWide; at += kWide) copy(std::min(at, last));
        for (uint32_t at = 4 * kWide; at < last + kWide; at += kWide) copy(std::min(at, last));
    }
    out.end_at(ids + total);
}

// A token starts where the one before it ended, or where its word does if that is later. This takes no branch.
void WordGroup::place(size_t from, size_t to, const int32_t* ids, const uint8_t* sizes, const uint32_t* origins,
                      const int32_t* numbers, Buffer<uint16_t>& scratch, Buffer<Place>& out) const {
    const uint32_t base = before_[from], total = before_[to] - base;
    // Each word's first token is marked with the word.
    uint16_t* const marks = scratch.spare(total + 1);
    std::fill_n(marks, total, 0);
    size_t word = from;
    for (; word + kStep <= to; word += kStep) {
        uint32_t at[kStep];
        for (size_t k = 0; k < kStep; ++k) at[k] = before_[word + k] - base;
        for (size_t k = 0; k < kStep; ++k) marks[at[k]] = static_cast<uint16_t>(word + k);
    }
    for (; word < to; ++word) marks[before_[word] - base] = static_cast<uint16_t>(word);
    const uint32_t* const starts = starts_;
    Place* const places = out.spare(total);
    uint32_t end = 0, owner = 0;
    for (size_t i = 0; i < total; ++i) {
        owner = std::max<uint32_t>(owner, marks[i]);
        const uint32_t start = std::max(end, starts[owner]);
        end = start + sizes[ids[i]];
        places[i] = {origins[start], origins[end - 1] + 1, numbers[owner], kNoSurface};
    }
    out.end_at(places + total);
}

}  // namespace tokembed
