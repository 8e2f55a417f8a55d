// Runs numbered jobs on the calling thread and on helpers from a pool.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>

namespace tokembed {

// What the caller allows a call.
struct Host {
    unsigned threads = 1;
    // Runs on the calling thread a few times a second. It throws to stop the call.
    std::function<void()> poll;
};

// Long loops report their progress here, and are thrown out of when the call is to stop.
class Pulse {
public:
    Pulse(const Host* polled, const std::atomic<bool>& stopped) : polled_(polled), stopped_(stopped) {}

    void beat(uint64_t work) {
        if ((work_ += work) >= kWorkPerCheck) check();
    }
    void check();

private:
    static constexpr uint64_t kWorkPerCheck = 1 << 18;

    const Host* polled_;
    const std::atomic<bool>& stopped_;
    uint64_t work_ = 0;
    std::chrono::steady_clock::time_point last_poll_{};
};

// Gives each thread the numbers of its jobs.
class JobQueue {
public:
    virtual bool next(size_t& job) = 0;

protected:
    ~JobQueue() = default;
};

// Calls `work` once on each thread, this one included, until the jobs [0, count) are taken.
// If jobs throw, the error of the first of them is thrown here, as it would be without threads.
void run_jobs(size_t count, const Host& host, const std::function<void(JobQueue&, Pulse&)>& work);

// The CPUs that this process may use, up to a cap, or 1 if TOKENIZERS_PARALLELISM is off.
unsigned available_threads();

}  // namespace tokembed
