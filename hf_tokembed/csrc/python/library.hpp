// Goes out through the core's first door to the `tokenizers` library, and brings its tokens to the second.
#pragma once

#include "objects.hpp"
#include "rows/batch.hpp"

namespace tokembed::python {

class Library {
public:
    // `split` is `library.Library.split`, or None for an engine with a model of its own.
    explicit Library(nb::object split) : split_(std::move(split)) {}

    LibraryTexts read(const Engine& engine, const Inputs& inputs, const Options& options);

private:
    nb::object split_;
    nb::object encodings_;  // kept if they have offsets, so that asking for alignment later splits nothing again
};

}  // namespace tokembed::python
