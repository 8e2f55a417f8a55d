// Runs a call in several ways, and holds each result in a form that can be compared.
#pragma once

#include <array>

#include "cases.hpp"
#include "rows/columns.hpp"

#define CHECK(condition) ((condition) ? void() : ::tokembed::fuzz::fail(#condition, __FILE__, __LINE__))

namespace tokembed::fuzz {

using Numbers = std::vector<int64_t>;

struct Written {
    const Numbers& operator[](Column column) const { return columns[static_cast<size_t>(column)]; }
    bool operator==(const Written& other) const { return columns == other.columns; }

    std::array<Numbers, static_cast<size_t>(Column::sample) + 1> columns;
};

struct Result {
    bool operator==(const Result& other) const { return rows == other.rows && error == other.error; }

    std::vector<Written> rows;
    std::string error;  // with its row; empty if there was none
};

Written write(const Batch& batch, const Row& row);

// By the plain kernels, on one thread, each text in one chunk.
Result run_plainly(Subject& subject, const Inputs& inputs, const Options& options);
// By the vector kernels, in small chunks and blocks, and at times on several threads.
Result run_tuned(Subject& subject, const Inputs& inputs, const Options& options, Choices& choices);

// The same rows, less the columns that only an aligned call has.
Result unaligned(Result result);

inline bool is_tag(int64_t id) { return id >= kFirstTag; }

// A token that is not a tag, with the number of tags of each name that are open around it.
using Covered = std::pair<int64_t, std::array<int, std::size(kTagNames)>>;

// The tokens of one of a row's texts. Fails unless its tags are balanced.
std::vector<Covered> covered_tokens(const Written& row, int side);

// Prints the latest plain call and the latest tuned one with their results, and aborts.
[[noreturn]] void fail(const char* condition, const char* file, int line);

}  // namespace tokembed::fuzz
