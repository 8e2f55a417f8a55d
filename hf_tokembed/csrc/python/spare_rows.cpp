#include "spare_rows.hpp"

#include <vector>

#include "shared_ints.hpp"
#include "text/text.hpp"

namespace tokembed::python {
namespace {

constexpr size_t kStep = 8, kMaxSteps = 64;  // a row's room comes in steps of so many items
constexpr size_t kMaxBytes = size_t{4} << 20;

std::vector<PyObject*>* const spares = new std::vector<PyObject*>[kMaxSteps + 1];  // by steps, and never freed
size_t spare_bytes = 0;

size_t bytes_of(size_t steps) { return (steps + 1) * kStep * sizeof(PyObject*); }

void prefetch_items(PyObject* list, size_t count) {
    for (size_t i = 0; i < std::min(count, kStep * kMaxSteps); i += 8) prefetch(PySequence_Fast_ITEMS(list) + i);
}

bool holds_only_shared_ints(PyObject* list) {
    PyObject *const *items = PySequence_Fast_ITEMS(list), *const *end = items + PyList_GET_SIZE(list);
    if (items != end && std::equal(items + 1, end, items)) end = items + 1;
    return std::all_of(items, end, [ints = shared_ints](PyObject* item) { return ints.value_of(item) < ints.size(); });
}

// No Python code runs in here.
void take_back(PyObject** rows, size_t count) {
    if (spare_bytes >= kMaxBytes) {  // of lengths that are no longer asked for
        for (size_t steps = 0; steps <= kMaxSteps; ++steps) {
            for (PyObject* row : std::exchange(spares[steps], {})) Py_DECREF(row);
        }
        spare_bytes = 0;
    }
    for (size_t i = 0; i < count; ++i) {
        if (i + 8 < count) prefetch(rows[i + 8]);
        if (i + 3 < count && PyList_CheckExact(rows[i + 3]))
            prefetch_items(rows[i + 3], static_cast<size_t>(PyList_GET_SIZE(rows[i + 3])));
        PyObject* const row = rows[i];
        if (Py_REFCNT(row) != 1 || !PyList_CheckExact(row) || !holds_only_shared_ints(row)) continue;
        Py_SET_SIZE(row, 0);
        const size_t steps = static_cast<size_t>(reinterpret_cast<PyListObject*>(row)->allocated) / kStep;
        if (steps > kMaxSteps || spare_bytes >= kMaxBytes) continue;
        PyObject_GC_UnTrack(row);
        spares[steps].push_back(row);
        spare_bytes += bytes_of(steps);
        rows[i] = nullptr;
    }
}

void end_list(PyObject* self) {
    PyObject_GC_UnTrack(self);
    try {
        take_back(PySequence_Fast_ITEMS(self), static_cast<size_t>(PyList_GET_SIZE(self)));
    } catch (const std::bad_alloc&) {  // the rest are freed as usual
    }
    const nb::object type = nb::steal(reinterpret_cast<PyObject*>(Py_TYPE(self)));
    PyList_Type.tp_dealloc(self);
}

}  // namespace

nb::object untracked_list(size_t count) {
    const size_t steps = (count + kStep - 1) / kStep;
    if (steps > kMaxSteps || spares[steps].empty()) {
        nb::object row = owned(PyList_New(static_cast<Py_ssize_t>(steps * kStep)));
        PyObject_GC_UnTrack(row.ptr());
        return row;
    }
    std::vector<PyObject*>& rows = spares[steps];
    nb::object row = nb::steal(rows.back());
    rows.pop_back();
    spare_bytes -= bytes_of(steps);
    if (rows.size() > 1) {
        prefetch_items(rows.back(), count);
        prefetch(rows.end()[-2]);
    }
    return row;
}

void bind_spare_rows(nb::module_& module) {
    static PyType_Slot slots[] = {{Py_tp_dealloc, reinterpret_cast<void*>(end_list)}, {}};
    static PyType_Spec spec{"hf_tokembed._core.RecyclingList", 0, 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
    module.attr("RecyclingList") = owned(PyType_FromSpecWithBases(&spec, reinterpret_cast<PyObject*>(&PyList_Type)));
}

}  // namespace tokembed::python
