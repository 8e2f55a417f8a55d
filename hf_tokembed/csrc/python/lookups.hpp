// `char_to_token` and its kin, over a copy of a result's columns.
#pragma once

#include "objects.hpp"

namespace tokembed::python {

void bind_lookups(nb::module_& module);

}  // namespace tokembed::python
