// The result of a call as Python holds it: the rows, and what is needed to work out their alignment later.
#pragma once

#include <memory>

#include "library.hpp"
#include "rows/columns.hpp"
#include "texts.hpp"

namespace tokembed::python {

class Encoded {
public:
    // `engine` is a Python-owned Engine.
    Encoded(nb::object engine, std::shared_ptr<const Texts> texts, const Options& options, Library library);

    // The same rows with offsets, word ids and tokens' texts. With `overflow`, also the windows that the call did not
    // ask for.
    Encoded aligned(bool overflow) const;

    nb::dict lists(nb::handle names, nb::handle list_type) const;
    nb::dict first_row_lists(nb::handle names) const;
    nb::object row(nb::handle name, size_t index) const;
    // Maps a position in the row to its token's own text, where that differs from the vocabulary's.
    nb::dict surfaces(size_t index) const;
    // The row's tags as (start, end, name), by the positions of the tokens inside them, outer ones first.
    nb::list tags(size_t index) const;
    // For each target span, the range of its tokens among those of its text, as int64.
    nb::bytes target_ranges() const;
    // For each word of the whole texts, as int64: its text, counted through all the samples, the range of its tokens
    // among those of that text, and its offsets.
    nb::bytes words(bool splits_unspaced) const;
    // The row's texts, or None if they came split into words.
    nb::object texts(size_t index) const;

    uint64_t total_items(nb::handle name) const;
    // Fills `out` with the whole column, as signed integers of `item_size` bytes.
    void write(nb::handle name, nb::handle out, size_t item_size) const;
    // Fills `out` with where each row of the column starts, and where the last ends, as int32.
    void write_row_starts(nb::handle name, nb::handle out) const;

    const Batch& batch() const { return batch_; }
    const Inputs& inputs() const { return texts_->inputs; }

private:
    Column column(nb::handle name) const;
    const Row& row_at(size_t index) const;

    nb::object engine_;
    std::shared_ptr<const Texts> texts_;
    Library library_;
    Batch batch_;
};

}  // namespace tokembed::python
