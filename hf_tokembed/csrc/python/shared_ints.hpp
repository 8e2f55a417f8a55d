// The integers that lists of ids share. Guarded by the GIL.
//
// They are immortal, as Python's own small ones are, so no reference to one needs counting. They also lie in a row, so
// each one's address gives its value. Thus a list is filled, read and emptied without a visit to any of its items.
#pragma once

#include <cstring>

#include "objects.hpp"

namespace tokembed::python {

class SharedInts {
public:
    static constexpr size_t kMaxSize = size_t{1} << 18;

    // It holds the values from 0 up to this.
    size_t size() const { return size_; }

    PyObject* operator[](size_t value) const {
        return reinterpret_cast<PyObject*>((value < python_size_ ? pythons_ : ours_) + value);
    }

    // At least `size()` for any other object.
    size_t value_of(const PyObject* item) const {
        const size_t value = distance(pythons_, item);
        return value < python_size_ ? value : distance(ours_, item);
    }

    void grow_to(size_t size) {
        for (; size_ < size; ++size_) {
            const nb::object number = owned(PyLong_FromSize_t(size_));
            if (size_ == 0) pythons_ = reinterpret_cast<PyLongObject*>(number.ptr());
            if (size_ == python_size_ && distance(pythons_, number.ptr()) == size_) {
                ++python_size_;
            } else {
                std::memcpy(ours_ + size_, number.ptr(), static_cast<size_t>(PyLong_Type.tp_basicsize) + sizeof(digit));
            }
            // Python 3.11 has no immortal objects, but it would take centuries to count this down.
            Py_SET_REFCNT((*this)[size_], PY_VERSION_HEX < 0x030C0000 ? Py_ssize_t{1} << 62 : Py_REFCNT(Py_None));
        }
    }

private:
    static size_t distance(const PyLongObject* first, const PyObject* item) {
        return (reinterpret_cast<uintptr_t>(item) - reinterpret_cast<uintptr_t>(first)) / sizeof(PyLongObject);
    }

    static inline PyLongObject ours_[kMaxSize];  // room that is never touched is free
    PyLongObject* pythons_ = nullptr;            // its small ones, so that `is` works on them as usual
    size_t python_size_ = 0, size_ = 0;
};

// Loops take a copy, which stays in registers.
inline SharedInts shared_ints;

}  // namespace tokembed::python
