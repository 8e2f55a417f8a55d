#include "texts.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>

#include <optional>

#include "markup.hpp"

namespace tokembed::python {
namespace {

constexpr int64_t kLastText = -1;  // as a span's segment

std::string shown(PyObject* value) {
    const nb::object repr = owned(PyUnicode_FromFormat("%.60R", value));
    return PyBytes_AsString(owned(PyUnicode_AsEncodedString(repr.ptr(), "utf-8", "backslashreplace")).ptr());
}

// Whether it is a message, or a list that starts with one.
bool is_chat(PyObject* value) {
    if (PyList_Check(value) && PyList_Size(value) > 0) value = PyList_GetItem(value, 0);
    return PyDict_Check(value) && PyDict_GetItemString(value, "role") != nullptr;
}

[[noreturn]] void refuse(PyObject* value, size_t row, const char* expected) {
    const char* remedy = value == Py_None || PyFloat_Check(value)
                             ? "Replace missing values with \"\", or drop those rows."
                         : PyBytes_Check(value) ? "Decode bytes first."
                         : is_chat(value)       ? "Pass a chat as messages=, or its column as messages_column=."
                         : PyList_Check(value) || PyUnicode_Check(value)
                             ? "A list of words goes with is_split_into_words=True, and a text without."
                             : "Convert it with str().";
    set_error(PyExc_TypeError, std::string("expected ") + expected + ", got " + shown(value) + ". " + remedy,
              static_cast<int64_t>(row));
    throw nb::python_error();
}

Text text_of(PyObject* string, size_t row) {
    if (!PyUnicode_Check(string)) refuse(string, row, "a string");
#if PY_VERSION_HEX < 0x030C0000
    if (PyUnicode_READY(string) < 0) throw nb::python_error();
#endif
    const auto size = static_cast<uint64_t>(PyUnicode_GET_LENGTH(string));
    check_text_size(size, static_cast<int64_t>(row));
    const auto kind = PyUnicode_KIND(string);
    return {PyUnicode_DATA(string), static_cast<uint32_t>(size),
            kind == PyUnicode_1BYTE_KIND   ? Encoding::latin1
            : kind == PyUnicode_2BYTE_KIND ? Encoding::ucs2
                                           : Encoding::ucs4};
}

std::vector<size_t> read_ends(nb::handle from) {
    const Bytes bytes(from);
    const int64_t* values = bytes.as<int64_t>(bytes.count<int64_t>());
    const std::vector<size_t> ends(values, values + bytes.count<int64_t>());
    if (!std::is_sorted(ends.begin(), ends.end()) || (!ends.empty() && ends.back() > kMaxOutputTokens)) {
        throw nb::value_error("The rows' ends do not ascend, or there are too many items. Pass fewer rows at a time.");
    }
    return ends;
}

}  // namespace

Texts::Texts(nb::handle first, nb::handle second, bool split_into_words, nb::handle extras) {
    inputs.split_into_words = split_into_words;
    if (const nb::object ends = extras.is_none() ? nb::none() : nb::object(extras.attr("segment_ends"));
        !ends.is_none()) {
        inputs.segment_ends = read_ends(ends);
        inputs.segmented = true;
        inputs.in_step = nb::cast<bool>(extras.attr("in_step"));
    }
    read_side(first, 0, second.is_none() && !inputs.segmented);
    if (inputs.segmented && (inputs.size() ? inputs.segment_ends.back() : 0) != inputs.count(0)) {
        throw nb::value_error("The segments changed while they were read.");
    }
    if (!second.is_none()) {
        read_side(second, 1, false);
        if (inputs.count(1) != inputs.size()) {
            throw InputError("There are " + std::to_string(inputs.size()) + " texts but " +
                             std::to_string(inputs.count(1)) + " in text_pair. Give one for each.");
        }
    }
    for (const InputColumn& column : inputs.columns) {
        for (const Text& text : column.texts) units += text.size + 16;
    }
    if (extras.is_none()) return;
    read_spans(extras, "char_spans", inputs.tags);
    for (CharSpan& span : inputs.tags.spans) span.label = static_cast<uint32_t>(inputs.tags.labels[span.label].only);
    read_spans(extras, "label_spans", inputs.label_spans);
    read_spans(extras, "word_labels", inputs.word_labels);
    read_spans(extras, "target_spans", inputs.target_spans);
    read_spans(extras, "answer_spans", inputs.answer_spans);
    read_spans(extras, "trained_spans", inputs.trained_spans);
    read_spans(extras, "role_spans", inputs.role_spans);
    read_spans(extras, "breaks", inputs.breaks);
}

void Texts::read_spans(nb::handle extras, const char* name, SpanTable& table) {
    const nb::object from = extras.attr(name);
    if (from.is_none()) return;
    const std::vector<size_t> ends = read_ends(from.attr("ends"));
    if (ends.size() != inputs.size()) {
        throw InputError("There are " + std::to_string(inputs.size()) + " texts but " + std::to_string(ends.size()) +
                         " rows of " + name + ". Give a list for each text, empty where it has none.");
    }
    for (nb::handle label : from.attr("ids")) {
        const auto [text, first, inside, last, only] =
            nb::cast<std::tuple<std::string, int32_t, int32_t, int32_t, int32_t>>(label);
        table.labels.push_back({text, first, inside, last, only});
    }
    table.outside = nb::cast<int32_t>(from.attr("outside"));
    table.given = true;
    const Bytes bytes(from.attr("table"));
    const int64_t* span = bytes.as<int64_t>(ends.empty() ? 0 : 4 * uint64_t{ends.back()});
    for (const size_t end : ends) {
        const uint64_t last_text = std::max<size_t>(inputs.sequences(table.ends.size()), 1) - 1;
        for (; table.spans.size() < end; span += 4) {
            const auto label = static_cast<uint64_t>(span[2]);
            const auto text = span[3] == kLastText ? last_text : static_cast<uint64_t>(span[3]);
            if (label >= table.labels.size() || text > kMaxOutputTokens) throw nb::index_error("A span is damaged.");
            table.spans.push_back({span[0], span[1], static_cast<uint32_t>(label), static_cast<uint32_t>(text)});
        }
        table.end_sample();
    }
    if (const nb::object quotes = from.attr("quotes"); !quotes.is_none()) check_quotes(quotes, table);
}

// `quotes` has the text that each span says it covers, or None. Spans that lie in no text are refused later.
void Texts::check_quotes(nb::handle quotes, const SpanTable& table) const {
    for (size_t sample = 0; sample < inputs.size(); ++sample) {
        const size_t first = sample ? table.ends[sample - 1] : 0;
        for (size_t index = 0; index < inputs.sequences(sample); ++index) {
            if (table.of(sample, index).empty()) continue;
            const std::vector<uint32_t> codes = code_points(*inputs.source(sample, index).texts);
            for (const CharSpan& span : table.of(sample, index)) {
                const nb::object quote = quotes[first + span.order];
                if (quote.is_none() || span.start < 0 || span.start > span.end) continue;
                if (static_cast<uint64_t>(span.end) > codes.size()) continue;
                const auto start = codes.begin() + span.start, end = codes.begin() + span.end;
                const std::vector<uint32_t> stated = code_points(text_of(quote.ptr(), sample));
                if (std::equal(start, end, stated.begin(), stated.end())) continue;
                std::string elsewhere;
                if (inputs.sequences(sample) > 1) {
                    elsewhere = ". They are in the row's text " + std::to_string(index) +
                                ", counting from 0. If the span is in another, give that number as its \"segment\"";
                }
                throw InputError("the span " + describe(span, table.labels[span.label].name) + " gives its text as " +
                                     shown(quote.ptr()) + ", but those characters are " +
                                     shown(to_string(std::u32string(start, end)).ptr()) + elsewhere +
                                     ". Count positions in Python's characters, not in UTF-16 units or bytes. If they "
                                     "are right, correct the span's \"text\", or leave it out.",
                                 static_cast<int64_t>(sample));
            }
        }
    }
}

size_t Texts::row_of(size_t sequence) const {
    const std::vector<size_t>& ends = inputs.segment_ends;
    return inputs.segmented ? static_cast<size_t>(std::upper_bound(ends.begin(), ends.end(), sequence) - ends.begin())
                            : sequence;
}

PyObject* Texts::snapshot(PyObject* sequence) {
    // Python 3.11 finds a list's items before it allocates the tuple. A collection in between could free them.
    std::optional<PausedCollector> paused;
    if (PyList_CheckExact(sequence)) paused.emplace();
    return tuples_.emplace_back(owned(PySequence_Tuple(sequence))).ptr();
}

bool Texts::is_pair(PyObject* item) const {
    if (!is_list_or_tuple(item) || PySequence_Fast_GET_SIZE(item) != 2) return false;
    return !inputs.split_into_words || is_list_or_tuple(PySequence_Fast_GET_ITEM(item, 0));
}

void Texts::read_side(nb::handle items, int side, bool may_hold_pairs) {
    InputColumn& column = inputs.columns[side];
    if (!is_list_or_tuple(items.ptr())) {
        for (nb::handle chunk : items.attr("chunks")) {
            const auto [offsets, data, first, count, wide] =
                nb::cast<std::tuple<nb::object, nb::object, size_t, size_t, bool>>(chunk);
            const std::string_view offset_bytes = buffers_.emplace_back(offsets).view();
            const std::string_view data_bytes = buffers_.emplace_back(data).view();
            wide ? column.append_arrow<int64_t>(offset_bytes, data_bytes, first, count)
                 : column.append_arrow<int32_t>(offset_bytes, data_bytes, first, count);
        }
        return;
    }
    PyObject* const rows = snapshot(items.ptr());
    const auto count = static_cast<size_t>(PyTuple_GET_SIZE(rows));
    column.texts.reserve(count);
    for (size_t row = 0; row < count; ++row) {
        PyObject* item = PyTuple_GET_ITEM(rows, static_cast<Py_ssize_t>(row));
        // The snapshot is tested again, since making it may have let another thread run.
        if (!may_hold_pairs || !is_pair(item) || !is_pair(item = snapshot(item))) {
            read_sequence(item, side, row_of(row));
            continue;
        }
        InputColumn& seconds = inputs.columns[1];
        seconds.absent.resize(row, true);
        seconds.absent.push_back(false);
        inputs.split_into_words ? seconds.word_ends.resize(row, seconds.texts.size()) : seconds.texts.resize(row);
        for (const int half : {0, 1}) read_sequence(PyTuple_GET_ITEM(item, half), half, row);
    }
}

void Texts::read_sequence(PyObject* item, int side, size_t row) {
    InputColumn& column = inputs.columns[side];
    if (!inputs.split_into_words) return column.texts.push_back(text_of(item, row));
    if (PyUnicode_Check(item) || PyBytes_Check(item) || !PySequence_Check(item)) refuse(item, row, "a list of words");
    PyObject* const words = snapshot(item);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(words); ++i)
        column.texts.push_back(text_of(PyTuple_GET_ITEM(words, i), row));
    column.word_ends.push_back(column.texts.size());
}

}  // namespace tokembed::python
