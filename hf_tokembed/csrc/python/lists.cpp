#include "lists.hpp"

#include <vector>

namespace tokembed::python {
namespace {

// Lists share these objects, so an item costs a pointer and no allocation. Guarded by the GIL, and never freed.
constexpr size_t kMaxSharedInts = size_t{1} << 18;
std::vector<PyObject*>& shared_ints = *new std::vector<PyObject*>();

PyObject* unshared_int(int64_t value) {
    if (value < 0 || static_cast<size_t>(value) >= kMaxSharedInts)
        return owned(PyLong_FromLongLong(value)).release().ptr();
    const size_t size = (static_cast<size_t>(value) | 1023) + 1;
    shared_ints.reserve(size);
    while (shared_ints.size() < size)
        shared_ints.push_back(owned(PyLong_FromSize_t(shared_ints.size())).release().ptr());
    return Py_NewRef(shared_ints[static_cast<size_t>(value)]);
}

inline PyObject* new_int(int64_t value) {
    return static_cast<uint64_t>(value) < shared_ints.size() ? Py_NewRef(shared_ints[static_cast<size_t>(value)])
                                                             : unshared_int(value);
}

struct ListSink {
    PyObject** out;

    void fill(int64_t value, size_t count) {
        if (count == 0) return;
        PyObject* const item = value == kNothing ? Py_NewRef(Py_None) : new_int(value);
        out = std::fill_n(out, count, item);
        for (size_t i = 1; i < count; ++i) Py_INCREF(item);
    }
    void copy(const int32_t* values, size_t count) {
        // While the table cannot grow, its place and size stay in registers.
        PyObject** const items = std::exchange(out, out + count);
        PyObject* const* const ints = shared_ints.data();
        size_t i = 0;
        for (const size_t size = shared_ints.size(); i < count && static_cast<size_t>(values[i]) < size; ++i)
            items[i] = Py_NewRef(ints[values[i]]);
        for (; i < count; ++i) items[i] = new_int(values[i]);
    }
    void copy_offsets(const Place*, size_t) {}  // `fill_nested` writes those
};

// Offsets are tuples, as the reference gives them, and tag spans are lists.
void fill_nested(const Batch& batch, const Row& row, Column column, PyObject** items, size_t count) {
    const size_t width = item_width(column);
    Buffer<int64_t> numbers;
    ArraySink<int64_t> sink{numbers.spare(count * width)};
    write_row_in_steps(batch, row, column, sink, raise_pending_signal);
    const auto size = static_cast<Py_ssize_t>(width);
    for (size_t i = 0; i < count; ++i) {
        if ((i + 1) % kNumbersPerStep == 0) raise_pending_signal();
        items[i] = owned(column == Column::offsets ? PyTuple_New(size) : PyList_New(size)).release().ptr();
        for (size_t k = 0; k < width; ++k) PySequence_Fast_ITEMS(items[i])[k] = new_int(numbers[i * width + k]);
        if (column == Column::offsets) PyObject_GC_UnTrack(items[i]);
    }
}

inline bool read_int(PyObject* item, int64_t& value) {
    if (!PyLong_CheckExact(item)) return false;
    const auto* number = reinterpret_cast<PyLongObject*>(item);
#if PY_VERSION_HEX >= 0x030C0000
    if (PyUnstable_Long_IsCompact(number)) {
        value = PyUnstable_Long_CompactValue(number);
        return true;
    }
#else
    if (static_cast<size_t>(Py_SIZE(item) + 1) < 3) {
        value = Py_SIZE(item) * static_cast<int64_t>(number->ob_digit[0]);
        return true;
    }
#endif
    int overflow = 0;
    value = PyLong_AsLongLongAndOverflow(item, &overflow);
    return !overflow;
}

bool read_ints(PyObject* sequence, int64_t*& out) {
    PyObject* const* items = PySequence_Fast_ITEMS(sequence);
    int64_t* const values = std::exchange(out, out + PySequence_Fast_GET_SIZE(sequence));
    const auto count = static_cast<size_t>(out - values);
    // Most rows of masks and type ids hold one object throughout.
    if (int64_t value; count > 1 && std::equal(items + 1, items + count, items) && read_int(items[0], value)) {
        std::fill_n(values, count, value);
        return true;
    }
    for (size_t i = 0; i < count; ++i) {
        if (!read_int(items[i], values[i])) return false;
    }
    return true;
}

int64_t* int64_bytes(nb::object& holder, size_t count) {
    holder = owned(PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(count * sizeof(int64_t))));
    return reinterpret_cast<int64_t*>(PyBytes_AS_STRING(holder.ptr()));
}

// The list is hidden from the collector: until it is full it holds nulls, and signal handlers and finalizers that run
// meanwhile could reach it through `gc.get_objects()`.
nb::object untracked_row(const Batch& batch, const Row& row, Column column) {
    if (is_scalar(column)) {
        PyObject* number = nullptr;
        ListSink sink{&number};
        write_row(batch, row, column, sink);
        return nb::steal(number);
    }
    const size_t count = item_count(batch, row, column);
    nb::object list = owned(PyList_New(static_cast<Py_ssize_t>(count)));
    PyObject_GC_UnTrack(list.ptr());
    if (item_width(column) > 1) {
        fill_nested(batch, row, column, PySequence_Fast_ITEMS(list.ptr()), count);
    } else {
        ListSink sink{PySequence_Fast_ITEMS(list.ptr())};
        write_row_in_steps(batch, row, column, sink, raise_pending_signal);
    }
    return list;
}

}  // namespace

nb::object row_list(const Batch& batch, const Row& row, Column column) {
    nb::object list = untracked_row(batch, row, column);
    if (!is_scalar(column)) PyObject_GC_Track(list.ptr());
    return list;
}

nb::object column_list(const Batch& batch, Column column, nb::handle list_type) {
    constexpr size_t kItemsPerSignalCheck = size_t{1} << 20;
    nb::object rows = list_type();
    for (size_t i = 0; i < batch.rows.size();) {
        if (i > 0) raise_pending_signal();
        // Lists of integers hold no cycles, yet every few hundred of them would make the collector walk them all.
        const PausedCollector paused;
        for (size_t items = 0; i < batch.rows.size() && items < kItemsPerSignalCheck; ++i) {
            // Walking these rows, and the full collections that they set off, took a third of `datasets.map`.
            // The price is that a cycle which a user later builds through a row is never freed.
            const nb::object row = untracked_row(batch, batch.rows[i], column);
            if (PyList_Append(rows.ptr(), row.ptr()) < 0) throw nb::python_error();
            items += batch.length(batch.rows[i]) + 8;
        }
    }
    return rows;
}

// No Python code runs in here, so the lists cannot change between the two passes.
nb::object flatten(nb::handle rows) {
    if (!is_list_or_tuple(rows.ptr())) return nb::none();
    PyObject* const* const row = PySequence_Fast_ITEMS(rows.ptr());
    const auto count = static_cast<size_t>(PySequence_Fast_GET_SIZE(rows.ptr()));
    nb::object offset_bytes, value_bytes;
    int64_t* const offsets = int64_bytes(offset_bytes, count + 1);
    Py_ssize_t width = 0;
    offsets[0] = 0;
    for (size_t i = 0; i < count; ++i) {
        if (!is_list_or_tuple(row[i])) return nb::none();
        offsets[i + 1] = offsets[i] + PySequence_Fast_GET_SIZE(row[i]);
        if (offsets[i] > 0 || offsets[i + 1] == 0) continue;
        PyObject* const first = PySequence_Fast_GET_ITEM(row[i], 0);
        width = is_list_or_tuple(first) ? PySequence_Fast_GET_SIZE(first) : 0;
    }
    if (width > 3) return nb::none();
    int64_t* out = int64_bytes(value_bytes, static_cast<size_t>(offsets[count] * std::max<Py_ssize_t>(width, 1)));
    for (size_t i = 0; i < count; ++i) {
        if (width == 0 && !read_ints(row[i], out)) return nb::none();
        for (Py_ssize_t k = 0; width > 0 && k < PySequence_Fast_GET_SIZE(row[i]); ++k) {
            PyObject* const item = PySequence_Fast_GET_ITEM(row[i], k);
            if (!is_list_or_tuple(item) || PySequence_Fast_GET_SIZE(item) != width || !read_ints(item, out))
                return nb::none();
        }
    }
    return nb::make_tuple(offset_bytes, value_bytes, width);
}

}  // namespace tokembed::python
