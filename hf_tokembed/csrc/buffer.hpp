// A growable array that, unlike std::vector, lets a loop write into spare room without zeroing it first.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <new>
#include <type_traits>
#include <utility>

#if defined(__linux__)
#include <sys/mman.h>
#include <unistd.h>
#endif

namespace tokembed {

// Touching small pages for the first time takes a quarter of a call on a batch of many megabytes.
inline void ask_for_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#if defined(MADV_HUGEPAGE)
    if (bytes < size_t{4} << 20) return;
    const auto address = reinterpret_cast<uintptr_t>(data), lead = address % static_cast<uintptr_t>(getpagesize());
    madvise(reinterpret_cast<void*>(address - lead), bytes + lead, MADV_HUGEPAGE);
#endif
}

template <class T>
class Buffer {
    static_assert(std::is_trivially_copyable_v<T>);

public:
    Buffer() = default;
    Buffer(Buffer&& other) noexcept { *this = std::move(other); }
    Buffer& operator=(Buffer&& other) noexcept {
        std::swap(data_, other.data_);
        std::swap(size_, other.size_);
        std::swap(capacity_, other.capacity_);
        return *this;
    }
    ~Buffer() { std::free(data_); }

    size_t size() const { return size_; }
    T* data() { return data_; }
    const T* data() const { return data_; }
    T& operator[](size_t i) { return data_[i]; }
    const T& operator[](size_t i) const { return data_[i]; }

    // Makes room for `count` more items and returns where they go. `resize` then adopts those written.
    T* spare(size_t count) {
        if (capacity_ - size_ < count) grow(size_ + count);
        return data_ + size_;
    }
    void resize(size_t size) { size_ = size; }
    void end_at(const T* end) { size_ = static_cast<size_t>(end - data_); }

    void push(const T& item) {
        *spare(1) = item;
        ++size_;
    }
    void append(const T* items, size_t count) {
        if (count == 0) return;
        std::memcpy(spare(count), items, count * sizeof(T));
        size_ += count;
    }
    void drop_front(size_t count) {
        if (count == 0) return;
        size_ -= count;
        std::memmove(data_, data_ + count, size_ * sizeof(T));
    }

private:
    void grow(size_t needed) {
        const size_t capacity = std::max(needed, capacity_ + capacity_ / 2);
        void* moved = std::realloc(data_, capacity * sizeof(T));
        if (!moved) throw std::bad_alloc();
        ask_for_huge_pages(moved, capacity * sizeof(T));
        data_ = static_cast<T*>(moved);
        capacity_ = capacity;
    }

    T* data_ = nullptr;
    size_t size_ = 0;
    size_t capacity_ = 0;
};

}  // namespace tokembed
