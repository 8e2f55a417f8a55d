// A fixed array for hash tables, on huge pages where the system gives them for the asking.
// Lookups land all over a table, so with 4 KiB pages most would also miss the TLB.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <new>
#include <type_traits>

#if defined(__linux__)
#include <sys/mman.h>
#endif

namespace tokembed {

template <class T>
class Table {
    static_assert(std::is_trivially_destructible_v<T>);

public:
    Table() = default;
    explicit Table(size_t size) : size_(size) {
        constexpr size_t kHugePage = size_t{2} << 20, kCacheLine = 64;
        const size_t alignment = size * sizeof(T) >= kHugePage / 4 ? kHugePage : kCacheLine;
        const size_t bytes = (size * sizeof(T) + alignment - 1) / alignment * alignment;
        const Free free{std::align_val_t{alignment}};
        items_ = {static_cast<T*>(::operator new(bytes, free.alignment)), free};
#if defined(MADV_HUGEPAGE)
        if (alignment == kHugePage) madvise(items_.get(), bytes, MADV_HUGEPAGE);
#endif
        std::uninitialized_value_construct_n(items_.get(), size);
    }

    size_t size() const { return size_; }
    const T* data() const { return items_.get(); }
    T& operator[](size_t i) { return items_.get()[i]; }
    const T& operator[](size_t i) const { return items_.get()[i]; }

private:
    struct Free {
        std::align_val_t alignment;
        void operator()(T* items) const { ::operator delete(items, alignment); }
    };

    std::unique_ptr<T, Free> items_{nullptr, Free{}};
    size_t size_ = 0;
};

}  // namespace tokembed
