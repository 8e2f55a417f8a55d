#include "parallel.hpp"

#include <algorithm>
#include <cctype>
#include <condition_variable>
#include <cstdlib>
#include <exception>
#include <fstream>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "pool.hpp"

#if defined(__linux__)
#include <sched.h>
#endif

namespace tokembed {
namespace {

constexpr std::chrono::milliseconds kPollInterval{100};

struct Stopped {};

struct Shared {
    size_t count;
    std::atomic<size_t> next{0};
    std::atomic<bool> stopped{false};
};

struct Runner final : JobQueue {
    explicit Runner(Shared& state) : shared(state) {}

    bool next(size_t& job) override { return (job = current = shared.next++) < shared.count; }

    void run(const std::function<void(JobQueue&, Pulse&)>& work, Pulse& pulse) {
        try {
            work(*this, pulse);
        } catch (...) {
            error = std::current_exception();
            shared.next = shared.count;  // earlier jobs are all taken, and run to their end
        }
    }

    Shared& shared;
    size_t current = 0;
    std::exception_ptr error;
};

// Lets a call wait for only those helpers that began work. Where the other CPUs are busy, a helper may not run until
// long after the jobs are done, and joining it would make two threads slower than one.
class Gate {
public:
    bool enter() {
        const std::lock_guard<std::mutex> guard(lock_);
        inside_ += !closed_;
        return !closed_;
    }

    void leave() {
        const std::lock_guard<std::mutex> guard(lock_);
        if (--inside_ == 0) emptied_.notify_one();
    }

    // False if a helper is still at work after the poll interval.
    bool close_and_wait() {
        std::unique_lock<std::mutex> guard(lock_);
        closed_ = true;
        guard.unlock();
        if (spin_until(100, [&] { return inside_ == 0; })) return true;
        guard.lock();
        return emptied_.wait_for(guard, kPollInterval, [&] { return inside_ == 0; });
    }

private:
    std::mutex lock_;
    std::condition_variable emptied_;
    std::atomic<size_t> inside_{0};
    bool closed_ = false;
};

// A container's share of the machine's CPUs, which affinity does not show.
unsigned cgroup_limit() {
    uint64_t quota = 0, period = 0;
    std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period;
    return quota && period ? static_cast<unsigned>((quota + period - 1) / period) : ~0u;
}

}  // namespace

void Pulse::check() {
    work_ = 0;
    if (stopped_) throw Stopped{};
    if (!polled_ || !polled_->poll) return;
    const auto now = std::chrono::steady_clock::now();
    if (last_poll_ == decltype(now){}) last_poll_ = now;
    if (now - last_poll_ < kPollInterval) return;
    last_poll_ = now;
    polled_->poll();
}

void run_jobs(size_t count, const Host& host, const std::function<void(JobQueue&, Pulse&)>& work) {
    Shared shared{count};
    const size_t threads = std::min<size_t>(host.threads, count);
    if (threads <= 1) {
        Runner runner(shared);
        Pulse pulse(&host, shared.stopped);
        return work(runner, pulse);
    }

    std::exception_ptr interruption;
    const Host watched{1, [&] {
                           try {
                               if (host.poll) host.poll();
                           } catch (...) {
                               interruption = std::current_exception();
                               shared.stopped = true;
                           }
                       }};
    std::vector<Runner> runners(threads, Runner(shared));
    const auto gate = std::make_shared<Gate>();
    try {
        for (size_t i = 1; i < threads; ++i) {
            offer_to_pool([&, gate, i] {
                if (!gate->enter()) return;  // and the call's own variables may be gone
                Pulse pulse(nullptr, shared.stopped);
                runners[i].run(work, pulse);
                gate->leave();
            });
        }
    } catch (const std::exception&) {
        // The system has no more threads to give. Those that started do all the jobs.
    }
    Pulse pulse(&watched, shared.stopped);
    runners[0].run(work, pulse);
    while (!gate->close_and_wait()) {
        if (!interruption) watched.poll();
    }

    if (interruption) std::rethrow_exception(interruption);
    const Runner* first = nullptr;
    for (const Runner& runner : runners) {
        if (runner.error && (!first || runner.current < first->current)) first = &runner;
    }
    if (first) std::rethrow_exception(first->error);
}

unsigned available_threads() {
    if (const char* setting = std::getenv("TOKENIZERS_PARALLELISM")) {
        std::string value = setting;
        for (char& c : value) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
        for (const char* off : {"", "0", "f", "false", "n", "no", "off"}) {
            if (value == off) return 1;
        }
    }
    unsigned cpus = 0;
#if defined(__linux__)
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cpus = static_cast<unsigned>(CPU_COUNT(&allowed));
#endif
    if (cpus == 0) cpus = std::thread::hardware_concurrency();
    static const unsigned limit = cgroup_limit();
    if (const char* setting = std::getenv("RAYON_NUM_THREADS")) {  // how users of the reference cap its threads
        if (const long cap = std::strtol(setting, nullptr, 10); cap > 0 && cap < static_cast<long>(cpus)) {
            cpus = static_cast<unsigned>(cap);
        }
    }
    return std::max(1u, std::min({cpus, limit, kMaxThreads}));
}

}  // namespace tokembed
