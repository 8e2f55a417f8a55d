// Remembers the pieces of words, so that most words cost one cache line and no unpredictable branch.
// All threads share one cache. An entry is written once and never changed, so reading takes no lock.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <thread>

#include "pieces/table.hpp"
#include "text/text.hpp"

// 4 MiB; half as much is 6% slower on English and 10% on mixed scripts. The fuzz targets shrink it, to keep it full.
#ifndef TOKEMBED_CACHE_BITS
#define TOKEMBED_CACHE_BITS 17
#endif

namespace tokembed {

// Words are read, and ids written, 16 bytes at a time, so both need that much room to spare.
class WordCache {
public:
    static constexpr size_t kMaxBytes = 16, kMaxPieces = 4;

    struct Key {
        uint64_t head, tail;  // the word's bytes, then FF, which no word holds
    };

    // A word's first ids, and their count. Ids have 24 bits, and the last byte counts the places left unused, so it is
    // zero when the last id needs it to be. It is negative for a word that has more, which no entry holds.
    class Ids {
    public:
        void assign(const void* ids, size_t count) {
            std::memcpy(bytes_, ids, sizeof bytes_);
            bytes_[sizeof bytes_ - 1] = static_cast<int8_t>(kMaxPieces - count);
        }

        uint32_t count() const { return static_cast<uint32_t>(int{kMaxPieces} - bytes_[sizeof bytes_ - 1]); }
        void write(int32_t* out) const { std::memcpy(out, bytes_, sizeof bytes_); }

    private:
        int8_t bytes_[4 * kMaxPieces];
    };

    class Entry {
    public:
        bool holds(const Key& key) const {
            return head_.load(std::memory_order_acquire) == key.head &&
                   tail_.load(std::memory_order_relaxed) == key.tail;
        }
        // The opposite, without a branch. It may read the tail of an entry that is being filled, whose head differs.
        bool lacks(const Key& key) const {
            const uint64_t head = head_.load(std::memory_order_acquire);
            return ((head ^ key.head) | (tail_.load(std::memory_order_relaxed) ^ key.tail)) != 0;
        }
        const Ids& ids() const { return ids_; }
        size_t write(int32_t* out) const {
            const size_t count = ids_.count();
            ids_.write(out);
            return count;
        }

        // False if the entry is taken.
        bool fill(const Key& key, const int32_t* ids, size_t count) {
            uint64_t empty = kEmpty;
            if (head_.load(std::memory_order_relaxed) != kEmpty || !head_.compare_exchange_strong(empty, kClaimed))
                return false;
            tail_.store(key.tail, std::memory_order_relaxed);
            ids_.assign(ids, count);
            head_.store(key.head, std::memory_order_release);
            return true;
        }

    private:
        static constexpr uint64_t kEmpty = 0xFF, kClaimed = 0x1FF;  // no key starts with FF and goes on otherwise

        std::atomic<uint64_t> head_{kEmpty}, tail_{0};
        Ids ids_{};
    };

    struct Probe {
        Key key;
        Entry* home;

        bool hits() const { return home->holds(key); }
    };

    // A word that is too long gets a key that no entry has.
    static Key key(const uint8_t* word, size_t length) {
        const Key& filler = kFillers[std::min(length, kMaxBytes + 1)];
        return {load<uint64_t>(word) | filler.head, load<uint64_t>(word + 8) | filler.tail};
    }

    // A word is at its home, or in the other half of that cache line. Common words come early, and so get their homes.
    static size_t home(const Key& key) {
        return static_cast<size_t>((key.head * 0x9E3779B97F4A7C15u + key.tail * 0xC2B2AE3D27D4EB4Fu) >> (64 - kBits));
    }

    Entry* entries() { return &entries_[0]; }

    Probe probe(const uint8_t* word, size_t length) {
        const Key own = key(word, length);
        return {own, entries() + home(own)};
    }
    Entry& other_half(const Probe& probe) { return entries_[static_cast<size_t>(probe.home - entries()) ^ 1]; }
    const Entry* find(const Probe& probe) {
        return probe.hits() ? probe.home : other_half(probe).holds(probe.key) ? &other_half(probe) : nullptr;
    }

    // False if there was no room for a word that an emptier cache would take.
    bool add(const Probe& probe, size_t length, const int32_t* ids, size_t count) {
        return length > kMaxBytes || count > kMaxPieces || probe.home->fill(probe.key, ids, count) ||
               other_half(probe).fill(probe.key, ids, count);
    }

    // A cache that has turned away several times its size no longer fits the text, and a new one is cheaper.
    void count_refusals(size_t count) { refusals_.fetch_add(count, std::memory_order_relaxed); }
    bool is_spent() const { return refusals_.load(std::memory_order_relaxed) >> kBits >= 4; }

private:
    static constexpr unsigned kBits = TOKEMBED_CACHE_BITS;
    static constexpr std::array<Key, kMaxBytes + 2> kFillers = [] {
        constexpr uint64_t kAll = ~uint64_t{0};
        std::array<Key, kMaxBytes + 2> fillers{};
        for (size_t length = 0; length < kMaxBytes; ++length) {
            fillers[length] = length < 8 ? Key{kAll << 8 * length, kAll} : Key{0, kAll << 8 * (length - 8)};
        }
        fillers[kMaxBytes + 1] = {kAll, kAll};
        return fillers;
    }();

    Table<Entry> entries_{size_t{1} << kBits};
    std::atomic<size_t> refusals_{0};
};

// Hands out the cache in use, and replaces it when it is spent.
template <class Cache>
class Current {
public:
    std::shared_ptr<Cache> get() {
        std::shared_ptr<Cache> cache;
        locked([&] { cache = cache_; });
        if (cache && !cache->is_spent()) return cache;
        const Cache* const old = cache.get();
        std::shared_ptr<Cache> chosen = std::make_shared<Cache>();
        locked([&] { cache_.get() == old ? cache_ = chosen : chosen = cache_; });
        return chosen;
    }

private:
    // A fork can leave the lock held for ever, so this gives up. The caller then has a cache of its own.
    template <class Body>
    void locked(Body&& body) {
        for (int tries = 0; busy_.exchange(true, std::memory_order_acquire); ++tries) {
            if (tries == 64) return;
            std::this_thread::yield();
        }
        body();
        busy_.store(false, std::memory_order_release);
    }

    std::atomic<bool> busy_{false};
    std::shared_ptr<Cache> cache_;
};

}  // namespace tokembed
