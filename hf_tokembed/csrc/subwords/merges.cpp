#include "subwords/merges.hpp"

#include <functional>

namespace tokembed {
namespace {

constexpr uint32_t kFew = 128;   // the longest run that is searched for its next merge. Longer ones have a heap.
constexpr uint32_t kBlock = 16;  // keys that are searched at a time

// A pair's key is its merged symbol and then its position, so the least key is the next merge. Keys are ordinary
// positive floats, which order as their bits do: every CPU has a vector minimum for those, and not for integers.
float key_for(uint32_t merged, uint32_t at) {
    const uint32_t bits = uint32_t{1} << 30 | merged << 8 | at;
    return load<float>(&bits);
}

uint32_t least_key(const float* keys, const float* end) {
    // std::min chooses between addresses, which compilers do with a branch.
    const auto lesser = [](float a, float b) { return a < b ? a : b; };
    float least[4];
    std::fill_n(least, 4, key_for(Merges::kNone, 0));
    do {
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC unroll 1  // GCC makes vectors of a loop, but not of what it has unrolled
#endif
        for (int i = 0; i < 4; ++i) {
            least[i] = lesser(least[i], lesser(lesser(keys[i], keys[i + 4]), lesser(keys[i + 8], keys[i + 12])));
        }
    } while ((keys += kBlock) != end);
    const float found = lesser(lesser(least[0], least[1]), lesser(least[2], least[3]));
    return load<uint32_t>(&found);
}

}  // namespace

Merges::Merges(size_t most) : buckets_(most / 2 + 1), filter_(most / 6 + 1) {
    std::fill_n(&small_pairs_[0], small_pairs_.size(), kNone);
}

void Merges::add(uint32_t left, uint32_t right, uint32_t merged) {
    if ((left | right) < kSmall) small_pairs_[left * kSmall + right] = merged;
    const uint64_t pair = pair_of(left, right);
    filter_[filter_word(pair)] |= filter_bits(pair);
    size_t at = home(pair);
    while (buckets_[at].entries[3] != kEmpty) at = (at + 1) % buckets_.size();
    *std::find(buckets_[at].entries, buckets_[at].entries + 4, kEmpty) = pair | merged;
}

// Each pair comes with the index of its key and its position in its run. The loops are short, so that many of their
// loads are under way at once.
void Merges::look_up(uint64_t* pairs, size_t count, float* keys) const {
    size_t likely = 0;
    for (size_t first = 0; first < count; first += 64) {
        uint64_t passed = 0;
        for (size_t i = std::min(count, first + 64); i-- > first;) {
            passed = 2 * passed + ((filter_[filter_word(pairs[i])] & filter_bits(pairs[i])) == filter_bits(pairs[i]));
        }
        for (; passed; passed &= passed - 1) {
            prefetch(&buckets_[home(pairs[likely++] = pairs[first + lowest_bit(passed)])]);
        }
    }
    for (size_t i = 0; i < likely; ++i) {
        keys[pairs[i] >> 8 & 0x1FFF] = key_for(find(pairs[i] & ~uint64_t{kNone}), pairs[i] & 0xFF);
    }
}

void Merges::apply(uint32_t* symbols, const Run* runs, size_t count, Workspace& space) const {
    for (const Run* const end = runs + count; runs != end; space.pulse.beat(kFew)) {
        if (runs->size > kFew) {
            apply_to_many(symbols + runs->start, runs->size, space);
            ++runs;
        } else {
            runs += apply_in_turns(symbols, runs, static_cast<size_t>(end - runs));
        }
    }
}

// Each merge waits for the lookups of the one before it, so several runs take turns. Returns how many it took.
size_t Merges::apply_in_turns(uint32_t* symbols, const Run* runs, size_t count) const {
    constexpr uint32_t kRoom = 1024;
    struct Cell {
        uint32_t symbol;
        uint16_t next, previous;
    };
    struct Turn {
        uint32_t start, end;
    };
    alignas(64) float all_keys[kRoom];
    Cell all_cells[kRoom + 1];
    Turn turns[kRoom / kBlock];
    uint64_t pairs[kRoom], *asked = pairs;
    const auto ask = [&](uint32_t left, uint32_t right, uint32_t start, uint32_t at) {
        all_keys[start + at] = key_for(kNone, 0);
        *asked++ = pair_of(left, right) | (start + at) << 8 | at;
    };
    const auto room_for = [](const Run& run) { return (run.size + kBlock) / kBlock * kBlock; };

    size_t taken = 0;
    for (uint32_t used = 0; taken < count && runs[taken].size <= kFew && used + room_for(runs[taken]) <= kRoom;
         ++taken) {
        const uint32_t *const row = symbols + runs[taken].start, size = runs[taken].size;
        Cell* const cells = all_cells + used;
        float* const keys = all_keys + used;
        turns[taken] = {used, used + room_for(runs[taken])};
        used = turns[taken].end;
        std::fill_n(all_keys + used - kBlock, kBlock, key_for(kNone, 0));
        keys[0] = key_for(kNone, 0);
        // A symbol that merges with nothing stands at each end, so that no merge needs a branch.
        cells[0].symbol = cells[size + 1].symbol = kNone;
        uint32_t bits = 0;
        for (uint32_t i = 0; i < size; ++i) {
            cells[i + 1] = {row[i], static_cast<uint16_t>(i + 2), static_cast<uint16_t>(i)};
            bits |= row[i];
        }
        if (bits < kSmall) {
            for (uint32_t i = 1; i < size; ++i) keys[i] = key_for(small_pairs_[row[i - 1] * kSmall + row[i]], i);
        } else {
            for (uint32_t i = 1; i < size; ++i) ask(row[i - 1], row[i], turns[taken].start, i);
        }
    }
    for (uint64_t active = low_bits(static_cast<uint32_t>(taken)); active;) {
        look_up(pairs, static_cast<size_t>(std::exchange(asked, pairs) - pairs), all_keys);
        uint32_t leasts[kRoom / kBlock];
        for (uint64_t rest = active; rest; rest &= rest - 1) {
            const size_t i = lowest_bit(rest);
            leasts[i] = least_key(all_keys + turns[i].start, all_keys + turns[i].end);
            active ^= uint64_t{(leasts[i] >> 8 & kNone) == kNone} << i;
        }
        for (uint64_t rest = active; rest; rest &= rest - 1) {
            const Turn turn = turns[lowest_bit(rest)];
            Cell* const cells = all_cells + turn.start;
            float* const keys = all_keys + turn.start;
            const uint32_t least = leasts[lowest_bit(rest)], merged = least >> 8 & kNone;
            const uint32_t at = least & 0xFF, gone = cells[at].next, before = cells[at].previous,
                           after = cells[gone].next;
            cells[at].symbol = merged;
            cells[at].next = static_cast<uint16_t>(after);
            cells[after].previous = static_cast<uint16_t>(at);
            cells[gone].symbol = kNone;
            keys[gone] = key_for(kNone, 0);
            ask(cells[before].symbol, merged, turn.start, before);
            ask(merged, cells[after].symbol, turn.start, at);
        }
    }
    const Cell* cells = all_cells;
    for (const Run* run = runs; run != runs + taken; cells += room_for(*run++)) {
        std::transform(cells + 1, cells + 1 + run->size, symbols + run->start, [](Cell cell) { return cell.symbol; });
    }
    return taken;
}

void Merges::apply_to_many(uint32_t* symbols, uint32_t size, Workspace& space) const {
    Buffer<uint32_t> links;
    uint32_t *const next = links.spare(size_t{2} * size), *const previous = next + size;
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
}

}  // namespace tokembed
