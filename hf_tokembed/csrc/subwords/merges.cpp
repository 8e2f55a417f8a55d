#include "subwords/merges.hpp"

#include <functional>

namespace tokembed {

Merges::Merges(size_t most) : slots_(most * 9 / 4 + 16), filter_(most / 6 + 1) {
    std::fill_n(&slots_[0], slots_.size(), kEmpty);
}

void Merges::add(uint32_t left, uint32_t right, uint32_t merged) { insert(key_of(left, right) | merged); }

void Merges::insert(uint64_t entry) {
    size_t slot = slots_.size();
    for (int moves = 0; moves < 500; ++moves) {
        const uint64_t hash = (entry & ~uint64_t{kNone}) * multiplier_;
        filter_[filter_word(hash)] |= filter_bits(hash);
        slot = place(hash, place(hash, 0) == slot);
        if ((entry = std::exchange(slots_[slot], entry)) == kEmpty) return;
    }
    Merges larger(slots_.size() / 2);
    larger.multiplier_ = multiplier_ * 0xD6E8FEB86659FD93u;
    for (size_t i = 0; i < slots_.size(); ++i) {
        if (slots_[i] != kEmpty) larger.insert(slots_[i]);
    }
    larger.insert(entry);
    *this = std::move(larger);
}

// Each pair's key is its merged symbol and then its position, so the least key is the next merge.
size_t Merges::apply_to_few(uint32_t* symbols, size_t count, uint32_t* firsts) const {
    constexpr uint32_t kNoKey = kNone << 8;
    // std::min chooses between addresses, which compilers do with a branch.
    const auto lesser = [](uint32_t a, uint32_t b) { return a < b ? a : b; };
    uint32_t keys[kFew + 8], row[kFew + 2];
    uint8_t next[kFew + 2], previous[kFew + 2];
    // A symbol that merges with nothing stands at each end, so that no merge needs a branch.
    const auto last = static_cast<uint32_t>(count);
    row[0] = row[last + 1] = kNone;
    for (uint32_t i = 1; i <= last; ++i) {
        row[i] = symbols[i - 1];
        next[i] = static_cast<uint8_t>(i + 1);
        previous[i] = static_cast<uint8_t>(i - 1);
        keys[i] = i < last ? find(symbols[i - 1], symbols[i]) << 8 | i : kNoKey;
    }
    std::fill_n(keys + last + 1, 4, kNoKey);
    while (true) {
        uint32_t least = kNoKey;
        for (uint32_t i = 1; i < last; i += 4) {
            least = lesser(least, lesser(lesser(keys[i], keys[i + 1]), lesser(keys[i + 2], keys[i + 3])));
        }
        if (least == kNoKey) break;
        const uint32_t at = least & 0xFF, merged = least >> 8, gone = next[at], before = previous[at],
                       after = next[gone];
        row[at] = merged;
        next[at] = static_cast<uint8_t>(after);
        previous[after] = static_cast<uint8_t>(at);
        keys[gone] = kNoKey;
        keys[before] = find(row[before], merged) << 8 | before;
        keys[at] = find(merged, row[after]) << 8 | at;
    }
    size_t left = 0;
    for (uint32_t at = 1; at <= last; at = next[at], ++left) {
        symbols[left] = row[at];
        if (firsts) firsts[left] = at - 1;
    }
    return left;
}

size_t Merges::apply_to_many(uint32_t* symbols, size_t count, uint32_t* firsts, Workspace& space) const {
    const auto size = static_cast<uint32_t>(count);
    Buffer<uint32_t> links;
    uint32_t *const next = links.spare(2 * count), *const previous = next + count;
    Buffer<uint64_t>& heap = space.heap;
    heap.resize(0);
    const auto offer = [&](uint32_t at) {
        const uint32_t merged = at < size && next[at] < size ? find(symbols[at], symbols[next[at]]) : kNone;
        if (merged == kNone) return;
        heap.push(uint64_t{merged} << 32 | at);
        std::push_heap(heap.data(), heap.data() + heap.size(), std::greater());
    };
    for (uint32_t i = 0; i < size; ++i) {
        next[i] = i + 1;
        previous[i] = i - 1;
        offer(i);
        space.pulse.beat(1);
    }
    for (; heap.size() > 0; space.pulse.beat(4)) {
        const auto at = static_cast<uint32_t>(heap[0]), merged = static_cast<uint32_t>(heap[0] >> 32), gone = next[at];
        std::pop_heap(heap.data(), heap.data() + heap.size(), std::greater());
        heap.resize(heap.size() - 1);
        if (gone == size || find(symbols[at], symbols[gone]) != merged) continue;
        symbols[at] = merged;
        symbols[gone] = kNone;
        if ((next[at] = next[gone]) < size) previous[next[at]] = at;
        offer(previous[at]);
        offer(at);
    }
    size_t left = 0;
    for (uint32_t at = 0; at < size; at = next[at], ++left) {
        symbols[left] = symbols[at];
        if (firsts) firsts[left] = at;
    }
    return left;
}

}  // namespace tokembed
