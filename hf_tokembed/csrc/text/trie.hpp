// A trie whose nodes live in one hash table, each placed by the hash of its whole path.
//
// A walk can therefore work out where every node on its way lies without waiting for the one before, and the CPU
// overlaps their cache misses. Only the check that a node has the right parent follows the chain.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "pieces/table.hpp"
#include "text/text.hpp"

namespace tokembed {

class Trie {
public:
    static constexpr int32_t kNone = -1;

    struct Cursor {
        uint64_t hash;
        uint32_t node;
        uint32_t children;
        int32_t value;  // of the key that ends here, or kNone
    };

    // A trie has two roots, so two sets of keys can share it.
    static Cursor root(bool second = false) { return {second + uint64_t{1}, kFirstRoot + second, ~uint32_t{0}, kNone}; }

    // `for_each_key(add)` calls `add(root, labels, value)` for every key. The first value given to a key stays,
    // and early keys get the quickest places. `key_count` is only a hint.
    template <class ForEachKey>
    Trie(size_t key_count, ForEachKey&& for_each_key) {
        for (size_t capacity = 4 * key_count + 16;; capacity *= 2) {
            nodes_ = Table<Node>(capacity);
            size_t room = capacity * 2 / 3;
            for_each_key([&](Cursor at, const std::vector<uint32_t>& labels, int32_t value) {
                insert(at, labels, value, room);
            });
            if (room > 0) return;
        }
    }

    // Moves to the child with `label`. If there is none it returns false, and the cursor is spent.
    bool step(Cursor& at, uint32_t label) const {
        if (!(at.children & child_bit(label))) return false;
        at.hash = extend(at.hash, label);
        const size_t slot = probe(at, label);
        const Node& node = nodes_[slot];
        at = {at.hash, static_cast<uint32_t>(slot), node.children, node.value};
        return node.parent != kEmpty;
    }

    // Asks for the place where the child would be. The cursor is then good only for more of this.
    void prefetch_step(Cursor& at, uint32_t label) const { prefetch(&nodes_[home(at.hash = extend(at.hash, label))]); }

private:
    static constexpr uint32_t kEmpty = 0xFFFFFFFF;
    static constexpr uint32_t kFirstRoot = 0xFFFFFFF0;

    struct Node {
        uint32_t parent = kEmpty;
        uint32_t label = 0;
        uint32_t children = 0;  // a Bloom filter of their labels: most walks end without a probe
        int32_t value = kNone;
    };

    static uint32_t child_bit(uint32_t label) { return uint32_t{1} << (label * 0x9E3779B1u >> 27); }
    static uint64_t extend(uint64_t hash, uint32_t label) {
        return ((hash << 5 | hash >> 59) ^ label) * 0x9E3779B97F4A7C15u;
    }

    size_t home(uint64_t hash) const { return static_cast<size_t>((hash >> 32) * nodes_.size() >> 32); }

    // The slot of the child, or the empty one where it would go. `at.hash` is already the child's.
    size_t probe(const Cursor& at, uint32_t label) const {
        size_t slot = home(at.hash);
        while (!(nodes_[slot].parent == at.node && nodes_[slot].label == label) && nodes_[slot].parent != kEmpty) {
            if (++slot == nodes_.size()) slot = 0;
        }
        return slot;
    }

    void insert(Cursor at, const std::vector<uint32_t>& labels, int32_t value, size_t& room) {
        for (const uint32_t label : labels) {
            if (room == 0) return;
            if (at.node < kFirstRoot) nodes_[at.node].children |= child_bit(label);
            at.hash = extend(at.hash, label);
            const size_t slot = probe(at, label);
            if (nodes_[slot].parent == kEmpty) {
                nodes_[slot] = {at.node, label, 0, kNone};
                --room;
            }
            at.node = static_cast<uint32_t>(slot);
        }
        if (!labels.empty() && nodes_[at.node].value == kNone) nodes_[at.node].value = value;
    }

    Table<Node> nodes_;
};

}  // namespace tokembed
