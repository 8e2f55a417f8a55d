#include "pool.hpp"

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#if !defined(_WIN32)
#include <pthread.h>
#endif

namespace tokembed {
namespace {

class Pool {
public:
    void offer(std::function<void()> task) {
        const std::lock_guard<std::mutex> guard(lock_);
        if (tasks_.size() >= kMaxThreads) return;
        if (tasks_.size() >= free_ && threads_ + 1 < kMaxThreads) {
            std::thread([this] { serve(); }).detach();
            ++threads_;
            ++free_;
        }
        tasks_.push_back(std::move(task));
        has_tasks_ = true;
        offered_.notify_one();
    }

private:
    void serve() {
        while (true) {
            // With `try_lock`, the thread that offers a task does not put this one to sleep.
            std::unique_lock<std::mutex> guard(lock_, std::defer_lock);
            const auto took_lock = [&] {
                std::this_thread::yield();  // in case the caller needs this very CPU
                return has_tasks_ && guard.try_lock();
            };
            if (!spin_until(300, took_lock)) guard.lock();
            const bool has_task = offered_.wait_for(guard, std::chrono::seconds(1), [&] { return !tasks_.empty(); });
            --free_;
            if (!has_task) {
                --threads_;
                return;
            }
            const std::function<void()> task = std::move(tasks_.front());
            tasks_.pop_front();
            has_tasks_ = !tasks_.empty();
            guard.unlock();
            task();
            ++free_;
        }
    }

    std::mutex lock_;
    std::condition_variable offered_;
    std::deque<std::function<void()>> tasks_;
    std::atomic<bool> has_tasks_{false};
    std::atomic<size_t> free_{0};
    size_t threads_ = 0;
};

// Never freed: its threads may outlive `main`, and after a fork its lock may be held by a thread that is gone.
std::atomic<Pool*> current{nullptr};

#if !defined(_WIN32)
[[maybe_unused]] const int forgets_at_fork = pthread_atfork(nullptr, nullptr, [] { current = nullptr; });
#endif

}  // namespace

void offer_to_pool(std::function<void()> task) {
    Pool* pool = current;
    if (!pool) {
        Pool* const made = new Pool;
        current.compare_exchange_strong(pool, made) ? void(pool = made) : delete made;
    }
    pool->offer(std::move(task));
}

}  // namespace tokembed
