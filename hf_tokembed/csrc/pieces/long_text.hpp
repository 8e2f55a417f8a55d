// Reads one long text on several threads, in slices cut at spaces.
#pragma once

#include "engine.hpp"
#include "inputs.hpp"
#include "parallel.hpp"

namespace tokembed {

// Appends to `out` what a Scanner would. Returns false, with `out` untouched, if the source must be read in one go:
// it is short, its tags or added tokens could cross a cut, or it has a fault, whose position only a whole read knows.
bool scan_in_slices(const Engine& engine, const Source& source, const Options& options, const Host& host, Tokens& out);

}  // namespace tokembed
