// Small helpers over Python's C API.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <chrono>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include "errors.hpp"

namespace tokembed::python {

namespace nb = nanobind;

// Takes over a new reference, or throws the error that its absence means.
inline nb::object owned(PyObject* object) {
    if (!object) throw nb::python_error();
    return nb::steal(object);
}

inline bool is_list_or_tuple(PyObject* object) { return PyList_Check(object) || PyTuple_Check(object); }

inline void raise_pending_signal() {
    if (PyErr_CheckSignals() < 0) throw nb::python_error();
}

template <class T>
T field(nb::handle object, const char* name) {
    return nb::cast<T>(object.attr(name));
}

// `name`'s value is one of `choices`, which are in the order of the enumeration.
template <class Enum>
Enum choice(nb::handle object, const char* name, std::initializer_list<std::string_view> choices) {
    const auto found = std::find(choices.begin(), choices.end(), field<std::string>(object, name));
    if (found == choices.end()) throw nb::value_error(name);
    return static_cast<Enum>(found - choices.begin());
}

// Lets other threads run for as long as this lives.
class ReleasedGil {
public:
    ReleasedGil() = default;
    ReleasedGil(const ReleasedGil&) = delete;
    ReleasedGil& operator=(const ReleasedGil&) = delete;
    ~ReleasedGil() { acquire(); }

    void raise_pending_signal() {
        acquire();
        const struct Release {
            ~Release() { PyEval_SaveThread(); }
        } release;
        python::raise_pending_signal();
    }

private:
    // At exit, Python before 3.14 ends a daemon thread here by unwinding its stack, which would abort the process.
    // The thread waits for the end instead, as later versions make it do.
    void acquire() {
        try {
            PyEval_RestoreThread(state_);
        } catch (...) {
            while (true) std::this_thread::sleep_for(std::chrono::hours(1));
        }
    }

    PyThreadState* const state_ = PyEval_SaveThread();
};

// While this lives, no allocation starts a collection, so none runs Python code or lets another thread in.
struct PausedCollector {
    const bool was_enabled = PyGC_Disable();
    ~PausedCollector() {
        if (was_enabled) PyGC_Enable();
    }
};

// Sets a ValueError or a TypeError, which for one row's fault is the subclass from hf_tokembed.errors.
inline void set_error(PyObject* type, const Message& problem, int64_t row) {
    const nb::object errors = nb::module_::import_("hf_tokembed.errors");
    const nb::object parse = nb::module_::import_("json").attr("loads");
    nb::list parts;
    for (const Message::Part& part : problem.parts) {
        const nb::str text(part.text.data(), part.text.size());
        parts.append(!part.is_option     ? nb::object(text)
                     : part.json.empty() ? errors.attr("Option")(text)
                                         : errors.attr("Option")(text, parse(part.json.c_str())));
    }
    const nb::object message = errors.attr("Message")(*parts);
    if (row == kNoRow) return PyErr_SetObject(type, message.ptr());
    const nb::object kind = errors.attr(type == PyExc_TypeError ? "RowTypeError" : "RowValueError");
    PyErr_SetObject(kind.ptr(), kind(row, message).ptr());
}

// The bytes of any contiguous buffer, locked for as long as this lives.
class Bytes {
public:
    Bytes(nb::handle object, int flags = PyBUF_SIMPLE) {
        if (PyObject_GetBuffer(object.ptr(), &view_, flags) < 0) throw nb::python_error();
    }
    Bytes(const Bytes&) = delete;
    Bytes& operator=(const Bytes&) = delete;
    ~Bytes() { PyBuffer_Release(&view_); }

    std::string_view view() const { return {static_cast<const char*>(view_.buf), static_cast<size_t>(view_.len)}; }

    template <class T>
    size_t count() const {
        return view().size() / sizeof(T);
    }

    template <class T>
    T* as(uint64_t expected_count) const {
        if (view().size() != expected_count * sizeof(T) ||
            (expected_count && reinterpret_cast<uintptr_t>(view_.buf) % alignof(T))) {
            throw nb::value_error("The buffer has the wrong size or alignment.");
        }
        return static_cast<T*>(view_.buf);
    }

private:
    Py_buffer view_;
};

}  // namespace tokembed::python
