// Numbered strings in one block of memory, with an index by content.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "pieces/table.hpp"
#include "text/text.hpp"

namespace tokembed {

inline const uint8_t* bytes_of(std::string_view text) { return reinterpret_cast<const uint8_t*>(text.data()); }
inline std::string_view view_of(const uint8_t* bytes, size_t size) {
    return {reinterpret_cast<const char*>(bytes), size};
}

inline std::string replaced(std::string_view text, std::string_view old_part, std::string_view new_part) {
    std::string result;
    for (size_t at; (at = text.find(old_part)) != text.npos; text.remove_prefix(at + old_part.size())) {
        result.append(text.substr(0, at)).append(new_part);
    }
    return result.append(text);
}

// Its top bits are the good ones.
inline uint64_t hash_of(std::string_view text) {
    const uint8_t* const bytes = bytes_of(text);
    const size_t size = text.size();
    uint64_t hash = size;
    const auto mix = [&](uint64_t part) { hash = ((hash << 29 | hash >> 35) ^ part) * 0x9E3779B97F4A7C15u; };
    if (size >= 8) {
        for (size_t at = 0; at + 8 < size; at += 8) mix(load<uint64_t>(bytes + at));
        mix(load<uint64_t>(bytes + size - 8));
    } else if (size >= 4) {
        mix(uint64_t{load<uint32_t>(bytes)} << 8 ^ uint64_t{load<uint32_t>(bytes + size - 4)} << 32);
    } else if (size > 0) {
        mix(uint64_t{bytes[0]} << 8 | uint64_t{bytes[size / 2]} << 16 | uint64_t{bytes[size - 1]} << 24);
    }
    mix(0);
    return hash;
}

class Strings {
public:
    static constexpr int32_t kNone = -1;

    size_t size() const { return ends_.size() - 1; }
    size_t bytes() const { return text_.size(); }
    std::string_view operator[](size_t i) const { return {text_.data() + ends_[i], ends_[i + 1] - ends_[i]}; }

    void push(std::string_view text) {
        text_ += text;
        ends_.push_back(static_cast<uint32_t>(text_.size()));
    }

    // Lets `find` find the strings that are `wanted`. Of equal ones it finds the last.
    template <class Wanted>
    void index(Wanted&& wanted) {
        text_.shrink_to_fit();
        slots_ = Table<uint32_t>(3 * size() + 1);
        for (size_t i = 0; i < size(); ++i) {
            const uint64_t hash = hash_of((*this)[i]);
            if (wanted(i)) slots_[probe((*this)[i], hash)] = static_cast<uint32_t>(i + 1) << 8 | check(hash);
        }
    }

    int32_t find(std::string_view text) const { return find(text, hash_of(text)); }
    int32_t find(std::string_view text, uint64_t hash) const {
        return static_cast<int32_t>(slots_[probe(text, hash)] >> 8) - 1;
    }
    // `find` waits for these three in turn.
    void prefetch_slot(uint64_t hash) const { prefetch(&slots_[home(hash)]); }
    void prefetch_bounds(uint64_t hash) const { prefetch(&ends_[guess(hash)]); }
    void prefetch_text(uint64_t hash) const { prefetch(text_.data() + ends_[guess(hash)]); }

private:
    // The number of the string in the first slot for this hash, if it may be the one, or else zero.
    size_t guess(uint64_t hash) const {
        const uint32_t slot = slots_[home(hash)];
        return ((slot >> 8) - (slot != 0)) & (0u - ((slot & 0xFF) == check(hash)));
    }
    static uint32_t check(uint64_t hash) { return hash >> 24 & 0xFF; }
    size_t home(uint64_t hash) const { return static_cast<size_t>((hash >> 32) * slots_.size() >> 32); }

    size_t probe(std::string_view text, uint64_t hash) const {
        size_t slot = home(hash);
        while (slots_[slot] && ((slots_[slot] & 0xFF) != check(hash) || (*this)[(slots_[slot] >> 8) - 1] != text)) {
            if (++slot == slots_.size()) slot = 0;
        }
        return slot;
    }

    std::string text_;
    std::vector<uint32_t> ends_{0};
    Table<uint32_t> slots_;  // a string's number plus one, then a byte of its hash
};

}  // namespace tokembed
