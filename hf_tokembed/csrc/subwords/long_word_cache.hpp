// Remembers the words that WordCache cannot: long ones, those of many tokens, and those whose places there are taken.
// As there, all threads share one, and nothing is changed once it is written.
#pragma once

#include <atomic>

#include "buffer.hpp"
#include "pieces/word_cache.hpp"
#include "subwords/strings.hpp"

namespace tokembed {

// A word's tokens, wherever they lie. Ids are copied four at a time, so they need that much room.
struct Split {
    const void* ids;
    uint32_t count;
    bool is_regular;  // the sizes of its tokens add up to it, and so give their extents
    bool is_firm;     // it holds wherever these bytes are a word or a part of one
};

class LongWordCache {
public:
    static constexpr size_t kMaxBytes = 64;

    LongWordCache() { ask_for_huge_pages(records_.get(), kRoom); }

    void prefetch_slot(uint64_t hash) const { prefetch(&slots_[home(hash)]); }
    void prefetch_record(uint64_t hash) const {
        const uint32_t first = slots_[home(hash)].load(std::memory_order_relaxed);
        const uint32_t slot =
            (first & kCheck) == check(hash) ? first : slots_[home(hash) ^ 1].load(std::memory_order_relaxed);
        const uint8_t* const record = &records_[(slot & kCheck) == check(hash) ? offset(slot) : 0];
        prefetch(record);
        prefetch(record + 64);
    }

    bool find(std::string_view word, uint64_t hash, Split& found) const {
        for (size_t way = 0; way < kWays; ++way) {
            const uint32_t slot = slots_[home(hash) ^ way].load(std::memory_order_acquire);
            if (slot == 0) break;
            if ((slot & kCheck) != check(hash)) continue;
            const auto* record = reinterpret_cast<const Record*>(&records_[offset(slot)]);
            const uint8_t* const bytes = &records_[offset(slot) + sizeof(Record)];
            if (view_of(bytes, record->size) != word) continue;
            found = {bytes + record->size, record->count, record->is_regular, record->is_firm};
            return true;
        }
        return false;
    }

    // False if there was no room.
    bool add(std::string_view word, uint64_t hash, const Split& split) {
        const auto [ids, count, is_regular, is_firm] = split;
        // Four ids are read even of a word that has none, and another thread may be writing the next record.
        const size_t size = (sizeof(Record) + word.size() + 3) / 4 * 4 + (std::max(count, 1u) + 3) / 4 * 16;
        for (size_t way = 0; way < kWays; ++way) {
            std::atomic<uint32_t>& slot = slots_[home(hash) ^ way];
            if (slot.load(std::memory_order_relaxed) != 0) continue;
            if (used_.load(std::memory_order_relaxed) + size > kRoom) break;
            const size_t start = used_.fetch_add(size, std::memory_order_relaxed);
            if (start + size > kRoom) break;
            uint8_t* const to = &records_[start];
            new (to) Record{static_cast<uint8_t>(word.size()), static_cast<uint8_t>(count), is_regular, is_firm};
            std::memcpy(to + sizeof(Record), word.data(), word.size());
            std::memcpy(to + sizeof(Record) + word.size(), ids, 4 * count);
            slot.store(static_cast<uint32_t>(start) << 8 | check(hash), std::memory_order_release);
            return true;
        }
        return false;
    }

private:
    // The word and then its ids follow it in memory.
    struct Record {
        uint8_t size, count;
        bool is_regular, is_firm;
    };

    static constexpr unsigned kBits = TOKEMBED_CACHE_BITS + 1;
    static constexpr size_t kWays = 8, kRoom = (size_t{32} << kBits) - 128;
    static constexpr uint32_t kCheck = 0x3FF;

    static size_t home(uint64_t hash) { return static_cast<size_t>(hash >> (64 - kBits)); }
    static uint32_t check(uint64_t hash) { return hash >> 32 & kCheck; }
    static size_t offset(uint32_t slot) { return (slot & ~kCheck) >> 8; }

    Table<std::atomic<uint32_t>> slots_{size_t{1} << kBits};  // a record's offset, then ten bits of its hash
    const std::unique_ptr<uint8_t[]> records_{new uint8_t[kRoom + 128]};  // untouched until it is needed
    alignas(64) std::atomic<size_t> used_{4};
};

}  // namespace tokembed
