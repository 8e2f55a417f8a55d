// The limits of the core, and the error that bad input raises. docs/limits.md states the same numbers.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace tokembed {

// A character gives at most four tokens or four bytes, so positions within a text fit 32 bits.
constexpr uint64_t kMaxTextSize = uint64_t{1} << 29;
// What Arrow's 32-bit list offsets can count.
constexpr uint64_t kMaxOutputTokens = (uint64_t{1} << 31) - 1;
constexpr uint64_t kMaxExtraWindows = uint64_t{1} << 22;
// A tag counts once for each window that it touches.
constexpr uint64_t kMaxWindowTags = uint64_t{1} << 25;
constexpr int32_t kIdLimit = 1 << 24;

constexpr int64_t kNoRow = -1;

// The message gives the value and the remedy. Whoever knows the row fills it in.
struct InputError : std::runtime_error {
    explicit InputError(const std::string& message, int64_t at_row = kNoRow)
        : std::runtime_error(message), row(at_row) {}
    int64_t row;
};

inline void check_text_size(uint64_t size, int64_t row) {
    if (size > kMaxTextSize) {
        throw InputError("the text has length " + std::to_string(size) + ", past the limit of " +
                             std::to_string(kMaxTextSize) + ". Split it into several texts.",
                         row);
    }
}

}  // namespace tokembed
