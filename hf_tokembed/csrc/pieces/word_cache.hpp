// Remembers the pieces of recent words, so that most words cost one cache line and no unpredictable branch.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>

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

    struct Entry {
        Key key{~uint64_t{0}, 0};
        // Ids have 24 bits. The last byte counts the places left unused, so it is zero when the last id needs it to be.
        uint32_t ids[kMaxPieces] = {};

        bool is_empty() const { return key.head == ~uint64_t{0}; }
        bool holds(const Key& other) const { return key.head == other.head && key.tail == other.tail; }
        size_t write(int32_t* out) const {
            const size_t unused = ids[kMaxPieces - 1] >> 24;
            std::memcpy(out, ids, sizeof ids);
            return kMaxPieces - unused;
        }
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

    // A word is at its home, or in the other half of that cache line.
    static size_t home(const Key& key) {
        return static_cast<size_t>((key.head * 0x9E3779B97F4A7C15u + key.tail * 0xC2B2AE3D27D4EB4Fu) >> (64 - kBits));
    }

    Entry* entries() { return &entries_[0]; }

    // A word whose home is taken goes to the other half, and moves home only when it is seen again,
    // so a word seen once never pushes a common one off the quick path.
    void add(const Probe& probe, size_t length, const int32_t* ids, size_t count) {
        if (length > kMaxBytes || count > kMaxPieces) return;
        Entry& entry = probe.home->is_empty() ? *probe.home : other_half(probe);
        entry.key = probe.key;
        std::memcpy(entry.ids, ids, sizeof entry.ids);
        if (count < kMaxPieces) entry.ids[kMaxPieces - 1] = static_cast<uint32_t>(kMaxPieces - count) << 24;
    }

    bool bring_home(const Probe& probe) {
        if (!other_half(probe).holds(probe.key)) return false;
        std::swap(*probe.home, other_half(probe));
        return true;
    }

private:
    Entry& other_half(const Probe& probe) { return entries_[static_cast<size_t>(probe.home - entries()) ^ 1]; }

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

    Table<Entry> entries_{size_t{1} << kBits, Entry{}};
};

// Lends each running splitter a cache of its own, and keeps it warm for the next. It takes no lock, so a fork
// at any moment is safe.
class WordCaches {
public:
    struct Return {
        WordCaches* owner;
        void operator()(WordCache* cache) const {
            for (auto& place : owner->idle_) {
                WordCache* none = nullptr;
                if (place.compare_exchange_strong(none, cache)) return;
            }
            delete cache;
        }
    };
    using Loan = std::unique_ptr<WordCache, Return>;

    ~WordCaches() {
        for (auto& place : idle_) delete place.load();
    }

    Loan borrow() {
        for (auto& place : idle_) {
            if (WordCache* cache = place.exchange(nullptr)) return {cache, {this}};
        }
        return {new WordCache, {this}};
    }

private:
    std::array<std::atomic<WordCache*>, 32> idle_{};  // enough for both texts of a pair on every thread of a call
};

}  // namespace tokembed
