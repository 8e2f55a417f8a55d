// Writes one column of a row to a sink, which has `fill(value, count)`, `copy(values, count)` and
// `copy_offsets(places, count)`.
// Lists, arrays and Arrow tables all come from here.
#pragma once

#include "rows/batch.hpp"

namespace tokembed {

// Those with an item for each token come first, and those with one number for the row last.
enum class Column {
    ids,
    type_ids,
    attention_mask,
    special_mask,
    word_ids,
    sequence_ids,
    offsets,
    segment_ids,
    token_index,  // among the tokens of its own text, whatever the window
    labels,
    tag_spans,
    target_spans,
    span_labels,
    length,
    answer_start,
    answer_end,  // its last token, not the one after
    sample
};

constexpr int32_t kNothing = -1;  // no word, no sequence, no span

inline bool needs_alignment(Column column) { return column == Column::word_ids || column == Column::offsets; }
inline bool is_scalar(Column column) { return column >= Column::length; }
inline bool is_answer(Column column) { return column == Column::answer_start || column == Column::answer_end; }
inline bool is_per_target(Column column) { return column == Column::target_spans || column == Column::span_labels; }

inline bool has_column(const Batch& batch, Column column) {
    if (is_answer(column)) return batch.has_answers;
    return column == Column::labels ? batch.has_labels : batch.options.aligned || !needs_alignment(column);
}

// Numbers in each item.
inline size_t item_width(Column column) {
    return column == Column::offsets || column == Column::target_spans ? 2 : column == Column::tag_spans ? 3 : 1;
}

inline size_t item_count(const Batch& batch, const Row& row, Column column) {
    if (column < Column::tag_spans) return batch.length(row);
    return is_scalar(column) ? 1 : is_per_target(column) ? batch.targets(row) : batch.spans(row);
}

inline uint64_t total_items(const Batch& batch, Column column) {
    if (column < Column::tag_spans) return batch.total_length;
    return is_scalar(column) ? batch.rows.size() : is_per_target(column) ? batch.total_targets : batch.total_spans;
}

// Calls `visit(slot, position)` for each slot of the row that holds a text, with the position where it starts.
template <class Visit>
void for_each_text(const Batch& batch, const Row& row, Visit&& visit) {
    uint32_t position = batch.left_padding(row);
    for (const Slot& slot : *row.layout) {
        if (slot.text != Slot::kSpecial) visit(slot, position);
        position += slot.text == Slot::kSpecial ? 1 : row.window(slot.text).size();
    }
}

namespace detail {

// What a column holds for a token that is in no text: a special token, or padding.
inline int32_t outside_text(Column column, int32_t id, int32_t type, bool attended) {
    switch (column) {
        case Column::ids:
            return id;
        case Column::type_ids:
            return type;
        case Column::attention_mask:
            return attended;
        case Column::special_mask:
            return 1;
        case Column::offsets:
        case Column::segment_ids:
            return 0;
        case Column::labels:
            return kIgnored;
        default:
            return kNothing;
    }
}

template <class Sink>
void write_text(const Batch& batch, const Side& side, const Slot& slot, const Window& window, Column column,
                Sink& sink) {
    const Tokens& tokens = side.tokens;
    switch (column) {
        case Column::type_ids:
            return sink.fill(window.overflows ? slot.overflow_type : slot.type, window.size());
        case Column::attention_mask:
            return sink.fill(1, window.size());
        case Column::sequence_ids:
            return sink.fill(slot.text, window.size());
        case Column::ids:
            sink.copy(side.extras.data() + window.extras, window.reopened);
            sink.copy(tokens.ids.data() + window.begin, window.end - window.begin);
            return sink.copy(side.extras.data() + window.extras + window.reopened, window.closed);
        case Column::segment_ids:  // a chat's roles. The tags that a cut adds have that of the token beside them
            if (window.begin == window.end) return sink.fill(0, window.size());
            sink.fill(tokens.roles[window.begin], window.reopened);
            sink.copy(tokens.roles.data() + window.begin, window.end - window.begin);
            return sink.fill(tokens.roles[window.end - 1], window.closed);
        default:
            break;
    }
    const int32_t added_tag = outside_text(column, 0, 0, true);
    sink.fill(added_tag, window.reopened * item_width(column));
    if (column == Column::offsets) {
        const Place *place = tokens.places.data() + window.begin, *const end = tokens.places.data() + window.end;
        if (place != end && place->surface != kNoSurface) {
            const Surface& surface = tokens.surfaces[static_cast<size_t>(place->surface)];
            sink.fill(place->start - surface.first_space, 1);
            sink.fill(place->end - (place->start == place->end ? surface.lone_space : 0), 1);
            ++place;
        }
        sink.copy_offsets(place, static_cast<size_t>(end - place));
    } else if (column == Column::word_ids) {
        for (uint32_t i = window.begin; i < window.end; ++i) sink.fill(tokens.places[i].word, 1);
    } else if (column == Column::labels) {
        sink.copy(tokens.labels.data() + window.begin, window.end - window.begin);
    } else if (column == Column::token_index) {
        for (uint32_t i = window.begin; i < window.end; ++i) sink.fill(i - window.sequence.first, 1);
    } else if (batch.engine->spec.tags.empty()) {
        sink.fill(0, window.end - window.begin);
    } else {
        for (uint32_t i = window.begin; i < window.end; ++i) sink.fill(batch.engine->is_tag(tokens.ids[i]), 1);
    }
    sink.fill(added_tag, window.closed * item_width(column));
}

template <class Sink>
void write_tag_spans(const Batch& batch, const Row& row, Sink& sink) {
    for_each_text(batch, row, [&](const Slot& slot, int64_t position) {
        const Window& window = row.window(slot.text);
        const int32_t* span = row.side(slot.text).extras.data() + window.extras;
        for (uint32_t i = 0; i < window.spans; ++i, span += 3) {
            sink.fill(position + span[0], 1);
            sink.fill(position + span[1], 1);
            sink.fill(span[2], 1);
        }
    });
    sink.fill(kNothing, size_t{3} * (batch.spans(row) - row.spans));
}

// A token's segment is the number of separators before it, divided by how many make a boundary. The layer counts the
// same from the ids, but it cannot see those before a later window, or a text that no separator parts from the last.
template <class Sink>
void write_segments(const Batch& batch, const Row& row, Sink& sink) {
    const int32_t separator = batch.options.separator_id;
    const uint32_t width = batch.options.separator_count;
    const int first_text = std::find_if(row.layout->begin(), row.layout->end(), is_text)->text;
    uint64_t count = row.window(first_text).separators;
    const auto fill = [&](size_t tokens) { sink.fill(static_cast<int64_t>(count / width), tokens); };
    bool is_parted = false;
    uint32_t passed_over = 0;
    for (const Slot& slot : *row.layout) {
        if (!is_text(slot)) {
            fill(1);
            count += slot.id == separator;
            is_parted |= slot.id == separator;
            continue;
        }
        const Window& window = row.window(slot.text);
        if (slot.text != first_text) count += passed_over + window.separators + (is_parted ? 0 : width);
        is_parted = false;
        // Rows in step are read as one, so a token must have the same segment in all of them.
        passed_over = batch.in_step ? window.later_separators : 0;
        const int32_t* const ids = row.side(slot.text).tokens.ids.data() + window.begin;
        const int32_t* const end = ids + (window.end - window.begin);
        size_t done = 0;
        // Most texts hold none, and counting is vectorised where searching is not.
        uint32_t written = 0;
        for (const int32_t* id = ids; id != end; ++id) written += *id == separator;
        for (const int32_t* id = ids; written > 0; --written, ++count) {
            id = std::find(id, end, separator);
            const size_t through = window.reopened + static_cast<size_t>(++id - ids);
            fill(through - std::exchange(done, through));
        }
        fill(window.size() - done);
    }
}

template <class Sink>
void write_targets(const Batch& batch, const Row& row, Column column, Sink& sink) {
    std::vector<int64_t> shifts(row.targets ? row.layout->size() : 0);
    for_each_text(batch, row, [&](const Slot& slot, int64_t position) {
        const Window& window = row.window(slot.text);
        if (row.targets) shifts[static_cast<size_t>(slot.text)] = position + window.reopened - window.begin;
    });
    const int32_t absent = column == Column::span_labels ? kIgnored : kNothing;
    for (uint32_t i = 0; i < row.targets; ++i) {
        const Target& target = row.part->targets[row.first_target + i];
        if (!row.holds(target)) {
            sink.fill(absent, item_width(column));
        } else if (column == Column::span_labels) {
            sink.fill(target.label, 1);
        } else {
            sink.fill(shifts[target.text] + target.begin, 1);
            sink.fill(shifts[target.text] + target.end, 1);
        }
    }
    sink.fill(absent, item_width(column) * (batch.targets(row) - row.targets));
}

inline int64_t answer_position(const Batch& batch, const Row& row, Column column) {
    const Target& answer = row.answer();
    if (!row.holds(answer)) return batch.left_padding(row) + row.no_answer(batch.cls_id);
    int64_t found = column == Column::answer_start ? answer.begin : answer.end - 1;
    for_each_text(batch, row, [&](const Slot& slot, int64_t position) {
        const Window& window = row.window(slot.text);
        if (slot.text == static_cast<int>(answer.text)) found += position + window.reopened - window.begin;
    });
    return found;
}

}  // namespace detail

template <class Sink>
void write_row(const Batch& batch, const Row& row, Column column, Sink& sink) {
    if (is_answer(column)) return sink.fill(detail::answer_position(batch, row, column), 1);
    if (is_scalar(column)) return sink.fill(column == Column::length ? batch.length(row) : row.sample, 1);
    if (column == Column::tag_spans) return detail::write_tag_spans(batch, row, sink);
    if (is_per_target(column)) return detail::write_targets(batch, row, column, sink);
    const Options& options = batch.options;
    const size_t padding = (batch.length(row) - row.length) * item_width(column);
    const int32_t pad = detail::outside_text(column, options.pad_id, options.pad_type, false);
    if (padding && options.pad_left) sink.fill(pad, padding);
    if (column == Column::segment_ids && !batch.has_roles) {
        detail::write_segments(batch, row, sink);
    } else {
        for (const Slot& slot : *row.layout) {
            if (slot.text == Slot::kSpecial) {
                sink.fill(detail::outside_text(column, slot.id, slot.type, true), item_width(column));
            } else {
                detail::write_text(batch, row.side(slot.text), slot, row.window(slot.text), column, sink);
            }
        }
    }
    if (padding && !options.pad_left) sink.fill(pad, padding);
}

constexpr size_t kBytesPerJob = size_t{1} << 15;
// Numbers written between two chances to stop the call.
constexpr size_t kNumbersPerStep = size_t{1} << 20;

template <class Sink, class Pause>
struct SteppedSink {
    Sink& sink;
    Pause& pause;
    size_t room = kNumbersPerStep;

    void fill(int64_t value, size_t count) {
        in_steps(count, [&](size_t, size_t step) { sink.fill(value, step); });
    }
    void copy(const int32_t* values, size_t count) {
        in_steps(count, [&](size_t done, size_t step) { sink.copy(values + done, step); });
    }
    void copy_offsets(const Place* places, size_t count) {
        in_steps(count, [&](size_t done, size_t step) { sink.copy_offsets(places + done, step); });
    }

    template <class Write>
    void in_steps(size_t count, Write&& write) {
        for (size_t done = 0; done < count;) {
            const size_t step = std::min(count - done, room);
            write(done, step);
            done += step;
            if ((room -= step) > 0) continue;
            pause();
            room = kNumbersPerStep;
        }
    }
};

// As `write_row`, but within a row of millions of items it calls `pause`, which may throw.
template <class Sink, class Pause>
void write_row_in_steps(const Batch& batch, const Row& row, Column column, Sink& sink, Pause&& pause) {
    if (item_count(batch, row, column) < kNumbersPerStep) return write_row(batch, row, column, sink);
    SteppedSink<Sink, Pause> stepped{sink, pause};
    write_row(batch, row, column, stepped);
}

template <class T>
struct ArraySink {
    T* out;

    void fill(int64_t value, size_t count) {
        // Segments' numbers are written this narrow, and the layer caps them far lower.
        if constexpr (std::is_same_v<T, int16_t>) value = std::min<int64_t>(value, INT16_MAX);
        out = std::fill_n(out, count, static_cast<T>(value));
    }
    void copy(const int32_t* values, size_t count) {
        if constexpr (std::is_same_v<T, int32_t>) {
            out = std::copy_n(values, count, out);
        } else {
            out = std::transform(values, values + count, out, [](int32_t value) { return static_cast<T>(value); });
        }
    }
    void copy_offsets(const Place* places, size_t count) {
        T* const pairs = std::exchange(out, out + 2 * count);
        for (size_t i = 0; i < count; ++i) {
            pairs[2 * i] = static_cast<T>(places[i].start);
            pairs[2 * i + 1] = static_cast<T>(places[i].end);
        }
    }
};

// Writes a whole column to `out`. The host's threads share the rows.
template <class T>
void write_column(const Batch& batch, Column column, const Host& host, T* out) {
    struct Start {
        size_t row;
        T* out;
    };
    std::vector<Start> starts{{0, out}};
    for (size_t i = 0; host.threads > 1 && i < batch.rows.size(); ++i) {
        if (static_cast<size_t>(out - starts.back().out) * sizeof(T) >= kBytesPerJob) starts.push_back({i, out});
        out += item_count(batch, batch.rows[i], column) * item_width(column);
    }
    starts.push_back({batch.rows.size(), nullptr});
    run_jobs(starts.size() - 1, host, [&](JobQueue& jobs, Pulse& pulse) {
        for (size_t job; jobs.next(job);) {
            ArraySink<T> sink{starts[job].out};
            for (size_t i = starts[job].row; i < starts[job + 1].row; ++i) {
                write_row_in_steps(batch, batch.rows[i], column, sink, [&] { pulse.check(); });
                pulse.beat(batch.length(batch.rows[i]));
            }
        }
    });
}

}  // namespace tokembed
