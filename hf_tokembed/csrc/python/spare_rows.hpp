// A batch's rows serve a later batch once nothing refers to them. That is quicker than freeing them and
// allocating others. Guarded by the GIL.
#pragma once

#include "objects.hpp"

namespace tokembed::python {

// A list with room for `count` items, hidden from the collector. The caller writes them, and then sets its size.
nb::object untracked_list(size_t count);

// Binds `RecyclingList`, a subclass of list that hands its rows back as it ends.
void bind_spare_rows(nb::module_& module);

}  // namespace tokembed::python
