#include "trace.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

// Python sees a part as (start, end, message).
template <>
struct nanobind::detail::type_caster<tokembed::python::Part> {
    NB_TYPE_CASTER(tokembed::python::Part, const_name("tuple[int, int, int]"))
    static handle from_cpp(const Value& part, rv_policy, cleanup_list*) noexcept {
        return Py_BuildValue("nnn", part.start, part.end, static_cast<Py_ssize_t>(part.message));
    }
};

namespace tokembed::python {
namespace {

enum Kind : size_t { kPiece, kPieceEnd, kPass, kLoopEnd, kGeneration, kGenerationEnd, kTag, kTagEnd, kBreak };

struct Mark {
    Position at;  // in the text without marks
    size_t kind, depth, number;
};

[[noreturn]] void refuse_mark() { throw nb::value_error("it cuts a message's text inside a special token"); }

// Reads `count` digits, and moves past them.
size_t read_number(const nb::str& text, Position& at, Position count) {
    if (count > PyUnicode_GET_LENGTH(text.ptr()) - at) refuse_mark();
    size_t number = 0;
    for (; count > 0; --count, ++at) {
        const Py_UCS4 digit = PyUnicode_READ_CHAR(text.ptr(), at) - '0';
        if (digit > 9) refuse_mark();
        number = number * 10 + digit;
    }
    return number;
}

// Adds the marks to `marks`, and gives the text without them.
nb::str take_marks(const nb::str& marked, const nb::str& secret, std::vector<Mark>& marks) {
    const Position size = length_of(marked);
    std::vector<Range> kept;
    Position length = 0;
    for (Position at = 0;;) {
        const Position found = PyUnicode_Find(marked.ptr(), secret.ptr(), at, size, 1);
        if (found < -1) throw nb::python_error();
        kept.emplace_back(at, found < 0 ? size : found);
        length += kept.back().second - at;
        if (found < 0) break;
        at = found + length_of(secret);
        marks.push_back({length, read_number(marked, at, 1), read_number(marked, at, 1), read_number(marked, at, 7)});
    }
    if (marks.empty()) return marked;
    // Marks are ASCII, so the text needs the same width without them.
    const nb::object text = owned(PyUnicode_New(length, PyUnicode_MAX_CHAR_VALUE(marked.ptr())));
    Position written = 0;
    for (const auto& [start, end] : kept) {
        if (start < end && PyUnicode_CopyCharacters(text.ptr(), written, marked.ptr(), start, end - start) < 0)
            throw nb::python_error();
        written += end - start;
    }
    return nb::borrow<nb::str>(text);
}

// The first of `strings` from `at` on that is not wholly the template's own.
std::optional<Range> find_in_pieces(const Trace& trace, const AnyOf& strings, size_t at) {
    auto found = strings.find(trace.text, at);
    while (found && !trace.piece_under(found->first, found->second))
        found = strings.find(trace.text, static_cast<size_t>(found->second));
    return found;
}

}  // namespace

Trace::Trace(const nb::str& marked, const nb::str& secret) {
    std::vector<Mark> marks;
    text = take_marks(marked, secret, marks);
    std::vector<size_t> open_passes;
    bool is_piece_open = false;
    for (const auto& [at, kind, depth, number] : marks) {
        switch (kind) {
            case kPiece:
            case kPieceEnd:
                if (kind == kPieceEnd && is_piece_open && pieces.back().message == number) {
                    pieces.back().end = at;
                } else {
                    pieces.push_back({at, at, number});
                }
                is_piece_open = kind == kPiece;
                break;
            case kPass:
            case kLoopEnd:
                for (; !open_passes.empty() && passes[open_passes.back()].depth >= depth; open_passes.pop_back())
                    passes[open_passes.back()].end = at;
                if (kind == kLoopEnd) break;
                open_passes.push_back(passes.size());
                passes.push_back({{at, at, number}, depth});
                break;
            case kGeneration:
                generated.emplace_back(at, at);
                break;
            case kGenerationEnd:
                if (generated.empty()) refuse_mark();
                generated.back().second = at;
                break;
            case kTag:
            case kTagEnd:
                tag_edges.emplace_back(at, kind == kTag, number);
                break;
            case kBreak:
                breaks.push_back(at);
                break;
            default:
                refuse_mark();
        }
    }
}

std::optional<Part> Trace::piece_under(Position start, Position end) const {
    const auto after = first_from(pieces, end);
    return after != pieces.begin() && after[-1].end > start ? std::optional(after[-1]) : std::nullopt;
}

Trace Trace::filled(const nb::list& texts) const {
    Trace result = *this;
    nb::list parts;
    Position taken = 0, growth = 0;
    for (Part& piece : result.pieces) {
        if (piece.message >= texts.size()) refuse_mark();
        const auto filling = nb::cast<nb::str>(texts[piece.message]);
        parts.append(owned(PyUnicode_Substring(text.ptr(), taken, piece.start)));
        parts.append(filling);
        taken = piece.end;
        piece.start += growth;
        piece.end = piece.start + length_of(filling);
        growth = piece.end - taken;
    }
    parts.append(owned(PyUnicode_Substring(text.ptr(), taken, length_of(text))));
    result.text = nb::borrow<nb::str>(owned(PyUnicode_Join(nb::str("").ptr(), parts.ptr())));

    const auto move = [&](Position& at) {
        const auto before = static_cast<size_t>(first_from(pieces, at) - pieces.begin());
        if (before) at += result.pieces[before - 1].end - pieces[before - 1].end;
    };
    for (Pass& pass : result.passes) move(pass.start), move(pass.end);
    for (Range& range : result.generated) move(range.first), move(range.second);
    for (Position& at : result.breaks) move(at);
    return result;
}

void bind_traces(nb::module_& module) {
    nb::class_<AnyOf>(module, "AnyOf")
        .def(nb::init<const nb::frozenset&>())
        .def("find", [](const AnyOf& self, const nb::str& text, size_t first) { return self.find(text, first); })
        .def("match", [](const AnyOf& self, const nb::str& text, size_t at) { return self.find(text, at, at); })
        .def("find_all", &AnyOf::find_all);

    nb::class_<Trace>(module, "Trace")
        .def(nb::init<const nb::str&, const nb::str&>())
        .def_ro("text", &Trace::text)
        .def_ro("pieces", &Trace::pieces)
        .def_ro("generated", &Trace::generated)
        .def_ro("tag_edges", &Trace::tag_edges)
        .def_ro("breaks", &Trace::breaks)
        .def_prop_ro("passes",
                     [](const Trace& self) { return std::vector<Part>(self.passes.begin(), self.passes.end()); })
        .def("filled", &Trace::filled)
        .def("piece_under", &Trace::piece_under)
        .def("find_in_pieces", find_in_pieces)
        .def("turns", find_turns);
}

}  // namespace tokembed::python
