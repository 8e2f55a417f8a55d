#include "lookups.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include <map>

#include "rows/intervals.hpp"

namespace tokembed::python {
namespace {

std::vector<int32_t> numbers(nb::handle buffer) {
    const Bytes bytes(buffer);
    const int32_t* values = bytes.as<int32_t>(bytes.count<int32_t>());
    return {values, values + bytes.count<int32_t>()};
}

class Lookups {
public:
    using Number = std::optional<int64_t>;
    using Pair = std::optional<std::pair<int64_t, int64_t>>;

    // All are int32, with -1 for None. `text_counts` has an item for each row, and `starts` one more.
    Lookups(nb::handle starts, nb::handle text_counts, nb::handle sequences, nb::handle words, nb::handle offsets)
        : starts_(numbers(starts)),
          text_counts_(numbers(text_counts)),
          sequences_(numbers(sequences)),
          words_(numbers(words)),
          offsets_(numbers(offsets)),
          texts_(text_counts_.size()) {
        if (starts_.size() != texts_.size() + 1 || starts_[0] != 0 || !std::is_sorted(starts_.begin(), starts_.end()) ||
            static_cast<size_t>(starts_.back()) != words_.size() || sequences_.size() != words_.size() ||
            offsets_.size() != 2 * words_.size()) {
            throw nb::value_error("The columns of the result do not fit each other.");
        }
    }

    Number token_to_sequence(int64_t row, int64_t token) const { return item(sequences_, place(row, token)); }
    Number token_to_word(int64_t row, int64_t token) const { return item(words_, place(row, token)); }
    Pair token_to_chars(int64_t row, int64_t token) const {
        const std::optional<size_t> at = place(row, token);
        return at ? Pair({offsets_[2 * *at], offsets_[2 * *at + 1]}) : std::nullopt;
    }

    Pair word_to_tokens(int64_t row, int64_t word, int64_t sequence) {
        const Searched& text = searched(row, sequence);
        const auto found = text.words.holding(word);
        return found ? Pair({text.first + found->first, text.first + found->second}) : std::nullopt;
    }
    Pair word_to_chars(int64_t row, int64_t word, int64_t sequence) {
        const Pair tokens = word_to_tokens(row, word, sequence);
        const int32_t* offsets = offsets_.data() + 2 * start(row);
        return tokens ? Pair({offsets[2 * tokens->first], offsets[2 * tokens->second - 1]}) : std::nullopt;
    }

    Number char_to_token(int64_t row, int64_t position, int64_t sequence) {
        const Searched& text = searched(row, sequence);
        const auto found = text.characters.holding(position);
        return found ? Number(text.first + found->first) : std::nullopt;
    }
    Number char_to_word(int64_t row, int64_t position, int64_t sequence) {
        const Number token = char_to_token(row, position, sequence);
        return token ? token_to_word(row, *token) : std::nullopt;
    }

private:
    struct Searched {
        size_t first;
        Intervals characters, words;
    };

    static Number item(const std::vector<int32_t>& column, std::optional<size_t> at) {
        return at && column[*at] >= 0 ? Number(column[*at]) : std::nullopt;
    }

    // As in a list, a negative row counts from the end.
    size_t index(int64_t row) const {
        const size_t found = static_cast<size_t>(row) + (row < 0 ? texts_.size() : 0);
        if (found >= texts_.size()) throw nb::index_error("list index out of range");
        return found;
    }
    size_t start(int64_t row) const { return static_cast<size_t>(starts_[index(row)]); }
    size_t length(int64_t row) const { return static_cast<size_t>(starts_[index(row) + 1]) - start(row); }

    // Where a token is in the columns, if it belongs to a text.
    std::optional<size_t> place(int64_t row, int64_t token) const {
        const size_t at = start(row) + static_cast<size_t>(token);
        return static_cast<size_t>(token) < length(row) && sequences_[at] >= 0 ? std::optional(at) : std::nullopt;
    }

    // The reference searches the whole row for a sequence past its last. A negative one has no tokens.
    const Searched& searched(int64_t row, int64_t sequence) {
        const int32_t count = text_counts_[index(row)];
        sequence = sequence < 0 ? -2 : std::min<int64_t>(sequence, count);  // -1 would find the special tokens
        std::map<int64_t, Searched>& known = texts_[index(row)];
        if (const auto found = known.find(sequence); found != known.end()) return found->second;

        const int32_t *const begin = sequences_.data() + start(row), *end = begin + length(row);
        const int32_t* const first = sequence < count ? std::find(begin, end, sequence) : begin;
        const auto size = static_cast<size_t>(sequence < count ? std::count(first, end, sequence) : end - begin);
        const auto at = static_cast<size_t>(first - sequences_.data());
        const auto characters = [&](size_t i) { return std::pair(offsets_[2 * (at + i)], offsets_[2 * (at + i) + 1]); };
        const auto word = [&](size_t i) { return std::pair(std::max(words_[at + i], 0), int64_t{words_[at + i]} + 1); };
        Searched text{static_cast<size_t>(first - begin), {size, characters}, {size, word}};
        return known.emplace(sequence, std::move(text)).first->second;
    }

    std::vector<int32_t> starts_, text_counts_, sequences_, words_, offsets_;
    std::vector<std::map<int64_t, Searched>> texts_;  // by row and sequence, as they are asked for. The GIL guards it.
};

// The attribute, or null.
nb::object attribute(nb::handle object, nb::handle name) {
    PyObject* const value = object.is_valid() ? PyObject_GenericGetAttr(object.ptr(), name.ptr()) : nullptr;
    if (!value) PyErr_Clear();
    return nb::steal(value);
}

bool read_index(nb::handle value, int64_t& index) {
    int overflow = 0;
    return PyLong_CheckExact(value.ptr()) && (index = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow)) >= 0;
}

nb::object wrapped(Lookups::Number number, nb::handle) { return nb::cast(number); }
// A named tuple's own constructor takes longer than a lookup.
nb::object wrapped(Lookups::Pair pair, nb::handle kind) {
    if (!pair) return nb::none();
    const nb::tuple arguments = nb::make_tuple(nb::make_tuple(pair->first, pair->second));
    return owned(PyTuple_Type.tp_new(reinterpret_cast<PyTypeObject*>(kind.ptr()), arguments.ptr(), nullptr));
}

// Overrides the lookup methods of `result`, a subclass of BatchEncoding, whose own way to a row costs as much as
// stock's whole lookup. That way still serves for unusual arguments, and for rows that have no `lookups` or none yet.
class Shortcuts {
public:
    Shortcuts(nb::handle result, nb::handle rows_name) : result_(result), rows_name_(rows_name.inc_ref()) {}

    template <auto Find>
    void add(const char* name, const char* first, const char* second, nb::handle kind = nb::none(),
             bool must_find = false) const {
        constexpr bool kTakesSequence = std::is_invocable_v<decltype(Find), Lookups&, int64_t, int64_t, int64_t>;
        // All of these live as long as the interpreter.
        const nb::handle inherited = nb::getattr(result_, name).release(), rows_name = rows_name_;
        const nb::handle lookups_name = PyUnicode_InternFromString("lookups");
        const auto find = [=](nb::handle self, nb::handle a, nb::handle b, auto... more) -> nb::object {
            int64_t row = 0, at = 0, sequence = 0;
            const nb::object lookups = attribute(attribute(self, rows_name), lookups_name);
            if (!lookups.is_valid() || !nb::isinstance<Lookups>(lookups) || !(read_index(more, sequence) && ...) ||
                !(b.is_none() ? read_index(a, at) : read_index(a, row) && read_index(b, at))) {
                return inherited(self, a, b, more...);
            }
            Lookups& known = *nb::inst_ptr<Lookups>(lookups);
            if constexpr (kTakesSequence) {
                const auto found = (known.*Find)(row, at, sequence);
                // transformers raises for the characters of a word that is not there.
                return found || !must_find ? wrapped(found, kind) : inherited(self, a, b, more...);
            } else {
                return wrapped((known.*Find)(row, at), kind);
            }
        };
        const nb::object doc = inherited.attr("__doc__");  // None under `python -OO`
        const char* const text = doc.is_none() ? "" : nb::borrow<nb::str>(doc).c_str();
        const auto define = [&](auto method, auto... more) {
            result_.attr(name) = nb::cpp_function(std::move(method), nb::name(name), nb::is_method(), nb::arg(first),
                                                  nb::arg(second) = nb::none(), more..., text);
        };
        using Any = nb::handle;
        if constexpr (kTakesSequence) {
            define([=](Any self, Any a, Any b, Any c) { return find(self, a, b, c); }, nb::arg("sequence_index") = 0);
        } else {
            define([=](Any self, Any a, Any b) { return find(self, a, b); });
        }
    }

private:
    nb::handle result_, rows_name_;
};

void add_shortcuts(nb::handle result, nb::handle rows_name, nb::handle char_span, nb::handle token_span) {
    const Shortcuts to(result, rows_name);
    to.add<&Lookups::token_to_sequence>("token_to_sequence", "batch_or_token_index", "token_index");
    to.add<&Lookups::token_to_word>("token_to_word", "batch_or_token_index", "token_index");
    to.add<&Lookups::token_to_chars>("token_to_chars", "batch_or_token_index", "token_index", char_span);
    to.add<&Lookups::word_to_tokens>("word_to_tokens", "batch_or_word_index", "word_index", token_span);
    to.add<&Lookups::word_to_chars>("word_to_chars", "batch_or_word_index", "word_index", char_span, true);
    to.add<&Lookups::char_to_token>("char_to_token", "batch_or_char_index", "char_index");
    to.add<&Lookups::char_to_word>("char_to_word", "batch_or_char_index", "char_index");
}

}  // namespace

void bind_lookups(nb::module_& module) {
    module.def("add_shortcuts", add_shortcuts);
    nb::class_<Lookups>(module, "Lookups")
        .def(nb::init<nb::handle, nb::handle, nb::handle, nb::handle, nb::handle>())
        .def("token_to_sequence", &Lookups::token_to_sequence)
        .def("token_to_word", &Lookups::token_to_word)
        .def("token_to_chars", &Lookups::token_to_chars)
        .def("word_to_tokens", &Lookups::word_to_tokens)
        .def("word_to_chars", &Lookups::word_to_chars)
        .def("char_to_token", &Lookups::char_to_token)
        .def("char_to_word", &Lookups::char_to_word);
}

}  // namespace tokembed::python
