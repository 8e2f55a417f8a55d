// Reads a call's texts from Python strings or Arrow buffers, without copying them.
#pragma once

#include <list>
#include <vector>

#include "inputs.hpp"
#include "objects.hpp"

namespace tokembed::python {

// Holds every string and buffer that `inputs` points into, so other threads may change the caller's lists.
class Texts {
public:
    // Each side is a list or tuple, or an object whose `chunks` describe Arrow strings. `second` may be None,
    // and then an item of `first` may itself be a pair. `extras` is None, or an `inputs.Extras`.
    Texts(nb::handle first, nb::handle second, bool split_into_words, nb::handle extras);

    Inputs inputs;
    uint64_t units = 0;  // about the work that they are

private:
    void read_side(nb::handle items, int side, bool may_hold_pairs);
    void read_sequence(PyObject* item, int side, size_t row);
    void read_spans(nb::handle from, const char* name, SpanTable& table);
    void check_quotes(nb::handle quotes, const SpanTable& table) const;
    size_t row_of(size_t sequence) const;
    bool is_pair(PyObject* item) const;
    PyObject* snapshot(PyObject* sequence);

    std::vector<nb::object> tuples_;
    std::list<Bytes> buffers_;
};

}  // namespace tokembed::python
