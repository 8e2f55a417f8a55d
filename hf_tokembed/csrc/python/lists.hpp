// Between Python's lists of integers and the core's flat buffers.
#pragma once

#include "objects.hpp"
#include "rows/columns.hpp"

namespace tokembed::python {

// One row of a column: a list, or a number for a scalar column.
nb::object row_list(const Batch& batch, const Row& row, Column column);

// Every row of a column, in a new instance of `list_type`, a subclass of list.
nb::object column_list(const Batch& batch, Column column, nb::handle list_type);

// Reads a list of rows as (offsets, values, width): where each row starts and the numbers, both as int64 bytes,
// and the length of the rows' items if they are lists themselves, or else 0. Any other contents give None.
nb::object flatten(nb::handle rows);

}  // namespace tokembed::python
