// The result of a call: rows that refer to windows of the tokens. columns.hpp writes them out in any form.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "engine.hpp"
#include "inputs.hpp"
#include "parallel.hpp"
#include "pieces/library_tokens.hpp"
#include "rows/labels.hpp"
#include "rows/windows.hpp"

namespace tokembed {

struct Part;

struct Row {
    const Part* part;
    const Layout* layout;
    uint32_t members;  // where its windows are listed in the part, one for each text
    uint32_t sample;
    uint32_t length;  // before padding
    uint32_t spans;
    uint32_t first_target, targets;

    const Side& side(int text) const;
    const Window& window(int text) const;
    // Only where answers are given. One that is missing has no tokens, and lies in the last text.
    const Target& answer() const;
    bool holds(const Target& target) const;
    // The number of tokens before the one that stands for no answer, or -1 if none can: the classification token
    // `cls`, or else the row's first, provided that no answer could start there.
    int64_t no_answer(int32_t cls) const;
};

// What one thread made. Rows point into it, so it never moves.
struct Part {
    Side sides[2];
    Buffer<uint32_t> members;
    Buffer<Target> targets;  // each sample's, and then its answer if answers are given
    Buffer<Row> rows;
    std::map<size_t, Layout> layouts;  // by the number of texts, from three up
    std::optional<InputError> target_fault;  // the first
};

inline const Side& Row::side(int text) const { return part->sides[text > 0]; }
inline const Window& Row::window(int text) const {
    return side(text).windows[part->members[members + static_cast<uint32_t>(text)]];
}
inline const Target& Row::answer() const { return part->targets[first_target + targets]; }
inline bool Row::holds(const Target& target) const {
    const Window& own = window(static_cast<int>(target.text));
    return own.begin <= target.begin && target.begin < target.end && target.end <= own.end;
}

struct Batch {
    const Engine* engine;
    Options options;
    std::vector<std::unique_ptr<Part>> parts;
    Buffer<Row> rows;
    uint32_t padded_length = 0;  // shorter rows are padded to it
    uint32_t padded_spans = 1;   // and shorter lists of tag spans to this
    uint32_t padded_targets = 1;
    uint32_t shortest = 0, longest = 0;
    uint64_t total_length = 0, total_spans = 0, total_targets = 0;
    bool has_labels = false, has_roles = false, has_answers = false, in_step = false;
    int32_t cls_id = -1;
    // Why the columns of targets and answers cannot be written. Pooling does without them, and takes any span.
    std::optional<InputError> target_fault{};

    uint32_t left_padding(const Row& row) const { return options.pad_left ? length(row) - row.length : 0; }
    // With padding.
    uint32_t length(const Row& row) const { return std::max(row.length, padded_length); }
    uint32_t spans(const Row& row) const { return std::max(row.spans, padded_spans); }
    uint32_t targets(const Row& row) const { return std::max(row.targets, padded_targets); }
};

// Each sample's sequences.
using LibraryTexts = std::vector<std::vector<LibraryText>>;

// `library` is for an engine with no model of its own. Throws InputError, with the row where one is at fault.
Batch encode(const Engine& engine, const Inputs& inputs, const Options& options, const Host& host,
             const LibraryTexts* library = nullptr);

}  // namespace tokembed
