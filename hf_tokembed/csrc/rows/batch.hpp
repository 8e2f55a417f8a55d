// The result of a call: rows that refer to windows of the tokens. columns.hpp writes them out in any form.
#pragma once

#include <vector>

#include "engine.hpp"
#include "inputs.hpp"
#include "parallel.hpp"
#include "rows/windows.hpp"

namespace tokembed {

struct Row {
    const Side* sides;  // two of them
    const Layout* layout;
    uint32_t windows[2];
    uint32_t sample;
    uint32_t length;  // before padding
    uint32_t spans;

    const Window& window(int side) const { return sides[side].windows[windows[side]]; }
};

// What one thread made. Rows point into it, so it never moves.
struct Part {
    Side sides[2];
    Buffer<Row> rows;
};

struct Batch {
    const Engine* engine;
    Options options;
    std::vector<std::unique_ptr<Part>> parts;
    Buffer<Row> rows;
    uint32_t padded_length = 0;  // shorter rows are padded to it
    uint32_t padded_spans = 1;   // and shorter lists of tag spans to this
    uint32_t shortest = 0, longest = 0;
    uint64_t total_length = 0, total_spans = 0;

    // With padding.
    uint32_t length(const Row& row) const { return std::max(row.length, padded_length); }
    uint32_t spans(const Row& row) const { return std::max(row.spans, padded_spans); }
};

// Throws InputError, with the row where one is at fault.
Batch encode(const Engine& engine, const Inputs& inputs, const Options& options, const Host& host);

}  // namespace tokembed
