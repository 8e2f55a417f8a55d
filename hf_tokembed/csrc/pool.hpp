// Helper threads that outlive a call. One that finds no work for a second ends, and a forked child starts with none.
#pragma once

#include <chrono>
#include <functional>

namespace tokembed {

constexpr unsigned kMaxThreads = 16;  // past that, the part of a call that holds the GIL outweighs the rest

// A helper runs `task` soon, late or never, so the caller must be able to do all the work itself.
void offer_to_pool(std::function<void()> task);

// Waking a thread that sleeps takes as long as encoding a hundred paragraphs, so a short wait is spent awake.
template <class Condition>
bool spin_until(int microseconds, Condition&& is_met) {
    const auto end = std::chrono::steady_clock::now() + std::chrono::microseconds(microseconds);
    while (!is_met()) {
        if (std::chrono::steady_clock::now() >= end) return false;
    }
    return true;
}

}  // namespace tokembed
