#include "encoded.hpp"

#include <optional>

#include "lists.hpp"

namespace tokembed::python {
namespace {

// Below this much work, winning the GIL back from another thread could take far longer than the work.
constexpr uint64_t kUnitsWorthReleasing = 1 << 14;

Batch run(const Engine& engine, const Texts& texts, const Options& options, Library& library) {
    for (const CharSpan& span : texts.inputs.tags.spans) {
        if (span.label >= engine.spec.tags.size()) throw nb::index_error("There is no such tag.");
    }
    const LibraryTexts pieces = engine.model ? LibraryTexts() : library.read(engine, texts.inputs, options);
    const LibraryTexts* const given = engine.model ? nullptr : &pieces;
    if (texts.units < std::min<uint64_t>(kUnitsWorthReleasing, engine.spec.tuning.block))
        return encode(engine, texts.inputs, options, {}, given);
    const unsigned threads = available_threads();  // reads the environment, which the GIL guards
    ReleasedGil released;
    return encode(engine, texts.inputs, options, {threads, [&] { released.raise_pending_signal(); }}, given);
}

template <class T>
void write_as(const Batch& batch, Column column, const Bytes& out) {
    const uint64_t count = total_items(batch, column) * item_width(column);
    T* const numbers = out.as<T>(count);
    const unsigned threads = count * sizeof(T) >= 4 * kBytesPerJob ? available_threads() : 1;
    // Writing is so quick that it takes a far larger job to be worth the GIL.
    std::optional<ReleasedGil> released;
    if (count >= 64 * kUnitsWorthReleasing) released.emplace();
    const auto poll = [&] { released ? released->raise_pending_signal() : raise_pending_signal(); };
    write_column(batch, column, {threads, poll}, numbers);
}

}  // namespace

Encoded::Encoded(nb::object engine, std::shared_ptr<const Texts> texts, const Options& options, Library library)
    : engine_(std::move(engine)),
      texts_(std::move(texts)),
      library_(std::move(library)),
      batch_(run(*nb::inst_ptr<Engine>(engine_), *texts_, options, library_)) {}

Encoded Encoded::aligned(bool overflow) const {
    Options options = batch_.options;
    options.aligned = options.surfaces = true;
    options.overflow |= overflow;
    return {engine_, texts_, options, library_};
}

Column Encoded::column(nb::handle name) const {
    static constexpr std::pair<std::string_view, Column> kNames[] = {
        {"input_ids", Column::ids},           {"token_type_ids", Column::type_ids},
        {"word_ids", Column::word_ids},       {"attention_mask", Column::attention_mask},
        {"offset_mapping", Column::offsets},  {"special_tokens_mask", Column::special_mask},
        {"tag_spans", Column::tag_spans},     {"sequence_ids", Column::sequence_ids},
        {"length", Column::length},           {"overflow_to_sample_mapping", Column::sample},
        {"segment_ids", Column::segment_ids}, {"token_index", Column::token_index},
        {"labels", Column::labels},           {"target_spans", Column::target_spans},
        {"span_labels", Column::span_labels}, {"start_positions", Column::answer_start},
        {"end_positions", Column::answer_end}};
    Py_ssize_t size = 0;
    const char* text = PyUnicode_AsUTF8AndSize(name.ptr(), &size);
    if (!text) throw nb::python_error();
    for (const auto& [known, found] : kNames) {
        if (known != std::string_view(text, static_cast<size_t>(size)) || !has_column(batch_, found)) continue;
        if ((is_per_target(found) || is_answer(found)) && batch_.target_fault) throw *batch_.target_fault;
        return found;
    }
    throw nb::key_error(text);
}

const Row& Encoded::row_at(size_t index) const {
    if (index >= batch_.rows.size()) throw nb::index_error("There is no such row.");
    return batch_.rows[index];
}

nb::dict Encoded::lists(nb::handle names, nb::handle list_type) const {
    nb::dict columns;
    for (nb::handle name : names) {
        const Column found = column(name);
        columns[name] = column_list(
            batch_, found, is_scalar(found) ? nb::handle(reinterpret_cast<PyObject*>(&PyList_Type)) : list_type);
    }
    return columns;
}

nb::dict Encoded::first_row_lists(nb::handle names) const {
    nb::dict columns;
    for (nb::handle name : names) columns[name] = row(name, 0);
    return columns;
}

nb::object Encoded::row(nb::handle name, size_t index) const { return row_list(batch_, row_at(index), column(name)); }

nb::dict Encoded::surfaces(size_t index) const {
    const Row& found = row_at(index);
    nb::dict texts;
    for_each_text(batch_, found, [&](const Slot& slot, uint32_t position) {
        const Window& window = found.window(slot.text);
        const Tokens& tokens = found.side(slot.text).tokens;
        for (uint32_t i = window.begin; tokens.aligned && i < window.end; ++i) {
            if (tokens.places[i].surface == kNoSurface) continue;
            const std::string& text = tokens.surfaces[static_cast<size_t>(tokens.places[i].surface)].text;
            if (text.empty()) continue;
            texts[nb::int_(position + window.reopened + i - window.begin)] = nb::str(text.data(), text.size());
        }
    });
    return texts;
}

nb::list Encoded::tags(size_t index) const {
    const Row& found = row_at(index);
    nb::list tags;
    for_each_text(batch_, found, [&](const Slot& slot, uint32_t position) {
        const Window& window = found.window(slot.text);
        const auto place = [&](uint32_t token) {
            return position + window.reopened + std::clamp(token, window.begin, window.end) - window.begin;
        };
        for (uint32_t i = window.sequence.first_span; i < window.sequence.last_span; ++i) {
            const TagSpan& span = found.side(slot.text).tokens.spans[i];
            const uint32_t start = place(span.begin + batch_.options.tag_tokens), end = place(span.end);
            if (start < end) tags.append(nb::make_tuple(start, end, batch_.engine->spec.tags[span.tag].name.c_str()));
        }
    });
    return tags;
}

nb::bytes Encoded::target_ranges() const {
    std::vector<int64_t> ranges;
    for (size_t i = 0; i < batch_.rows.size(); ++i) {
        const Row& row = batch_.rows[i];
        if (i > 0 && batch_.rows[i - 1].sample == row.sample) continue;
        for (uint32_t k = 0; k < row.targets; ++k) {
            const Target& target = row.part->targets[row.first_target + k];
            const uint32_t first = row.window(static_cast<int>(target.text)).sequence.first;
            ranges.insert(ranges.end(), {target.begin - first, target.end - first});
        }
    }
    return nb::bytes(ranges.data(), ranges.size() * sizeof(int64_t));
}

nb::bytes Encoded::words(bool splits_unspaced) const {
    const Options& options = batch_.options;
    if (inputs().split_into_words || !options.aligned ||
        (options.truncation != Truncation::none && !options.overflow)) {
        throw nb::value_error("Words are found in whole texts that were encoded with offsets, and not cut short.");
    }
    const Host host{1, raise_pending_signal};
    const std::atomic<bool> never{false};
    Pulse pulse(&host, never);
    Words words(*batch_.engine, options, pulse, splits_unspaced);
    std::vector<int64_t> table;
    int64_t number = 0;
    for (size_t i = 0; i < batch_.rows.size(); ++i) {
        const Row& row = batch_.rows[i];
        if (i > 0 && batch_.rows[i - 1].sample == row.sample) continue;
        for (size_t text = 0; text < inputs().sequences(row.sample); ++text, ++number) {
            const Sequence& sequence = row.window(static_cast<int>(text)).sequence;
            words.read(inputs().source(row.sample, text), sequence, row.side(static_cast<int>(text)).tokens);
            for (const Word& word : words.list()) {
                table.insert(table.end(),
                             {number, word.first - sequence.first, word.last - sequence.first, word.start, word.end});
            }
        }
    }
    return nb::bytes(table.data(), table.size() * sizeof(int64_t));
}

nb::object Encoded::texts(size_t index) const {
    const size_t sample = row_at(index).sample;
    if (inputs().split_into_words) return nb::none();
    nb::list found;
    for (size_t i = 0; i < inputs().sequences(sample); ++i) {
        const Text& text = *inputs().source(sample, i).texts;
        const std::string utf8 = to_utf8(text, 0, text.size);
        found.append(nb::str(utf8.data(), utf8.size()));
    }
    return nb::tuple(found);
}

uint64_t Encoded::total_items(nb::handle name) const { return tokembed::total_items(batch_, column(name)); }

void Encoded::write(nb::handle name, nb::handle out, size_t item_size) const {
    const Bytes bytes(out, PyBUF_WRITABLE);
    switch (item_size) {
        case 1:
            return write_as<int8_t>(batch_, column(name), bytes);
        case 2:
            return write_as<int16_t>(batch_, column(name), bytes);
        case 4:
            return write_as<int32_t>(batch_, column(name), bytes);
        default:
            return write_as<int64_t>(batch_, column(name), bytes);
    }
}

void Encoded::write_row_starts(nb::handle name, nb::handle out) const {
    const Bytes bytes(out, PyBUF_WRITABLE);
    const Column found = column(name);
    int32_t* starts = bytes.as<int32_t>(batch_.rows.size() + 1);
    starts[0] = 0;
    for (size_t i = 0; i < batch_.rows.size(); ++i) {
        starts[i + 1] = starts[i] + static_cast<int32_t>(item_count(batch_, batch_.rows[i], found));
    }
}

}  // namespace tokembed::python
