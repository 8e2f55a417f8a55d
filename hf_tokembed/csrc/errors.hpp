// The limits of the core, and the error that bad input raises. docs/reference/limits.md has these numbers.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

namespace tokembed {

// A character is at most four bytes, so positions within a text fit 32 bits. Normalisers check what they expand.
constexpr uint64_t kMaxTextSize = uint64_t{1} << 29;
// What Arrow's 32-bit list offsets can count.
constexpr uint64_t kMaxOutputTokens = (uint64_t{1} << 31) - 1;
constexpr uint64_t kMaxExtraWindows = uint64_t{1} << 22;
// A tag counts once for each window that it touches.
constexpr uint64_t kMaxWindowTags = uint64_t{1} << 25;
// A target span counts once for each window of its row beyond the first, where the column is written.
constexpr uint64_t kMaxWindowTargets = uint64_t{1} << 25;
constexpr int32_t kIdLimit = 1 << 24;

constexpr int64_t kNoRow = -1;

// Text that knows the options in it, as `errors.Message` does in Python, so that the command can print its flags.
struct Message {
    struct Part {
        std::string text;  // or the option's name
        bool is_option = false;
        std::string json{};  // the option's value, if one is shown
    };

    Message(std::string text) : parts{{std::move(text)}} {}
    Message(const char* text) : parts{{text}} {}
    explicit Message(Part part) : parts{std::move(part)} {}

    std::string text() const {
        std::string whole;
        for (const Part& part : parts) whole += part.json.empty() ? part.text : part.text + "=" + part.json;
        return whole;
    }

    std::vector<Part> parts;
};

inline Message operator+(Message first, const Message& second) {
    first.parts.insert(first.parts.end(), second.parts.begin(), second.parts.end());
    return first;
}

inline Message option(const char* name) { return Message(Message::Part{name, true}); }

// `value` is a truth value, a number, or a word that needs no escapes.
template <class Value>
Message option(const char* name, Value value) {
    if constexpr (std::is_same_v<Value, bool>) {
        return Message(Message::Part{name, true, value ? "true" : "false"});
    } else if constexpr (std::is_integral_v<Value>) {
        return Message(Message::Part{name, true, std::to_string(value)});
    } else {
        return Message(Message::Part{name, true, std::string("\"") + value + "\""});
    }
}

// The message gives the value and the remedy. Whoever knows the row fills it in.
struct InputError : std::runtime_error {
    explicit InputError(const Message& problem, int64_t at_row = kNoRow)
        : std::runtime_error(problem.text()), message(problem), row(at_row) {}
    Message message;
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
