// Finds any of a set of strings in a Python string. Positions count characters.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "objects.hpp"
#include "text/trie.hpp"

namespace tokembed::python {

using Position = Py_ssize_t;
using Range = std::pair<Position, Position>;

inline Position length_of(const nb::str& text) { return PyUnicode_GetLength(text.ptr()); }

class AnyOf {
public:
    explicit AnyOf(const nb::frozenset& strings)
        : trie_(strings.size(), [&](auto&& add) {
              for (nb::handle each : strings) {
                  const auto string = nb::cast<nb::str>(each);
                  std::vector<uint32_t> codes;
                  for (Position at = 0; at < length_of(string); ++at)
                      codes.push_back(PyUnicode_ReadChar(string.ptr(), at));
                  if (!codes.empty()) may_start_[codes[0] & 0xFF] = true;
                  add(Trie::root(), codes, 0);
              }
          }) {}

    // The longest of those that start earliest, from `first` to `last`.
    std::optional<Range> find(const nb::str& text, size_t first, size_t last = SIZE_MAX) const {
        const auto size = static_cast<size_t>(length_of(text));
        const void* data = PyUnicode_DATA(text.ptr());
        const size_t end = last < size ? last + 1 : size;
        switch (PyUnicode_KIND(text.ptr())) {
            case PyUnicode_1BYTE_KIND:
                return find(static_cast<const Py_UCS1*>(data), size, first, end);
            case PyUnicode_2BYTE_KIND:
                return find(static_cast<const Py_UCS2*>(data), size, first, end);
            default:
                return find(static_cast<const Py_UCS4*>(data), size, first, end);
        }
    }

    std::vector<Range> find_all(const nb::str& text) const {
        std::vector<Range> all;
        for (auto found = find(text, 0); found; found = find(text, static_cast<size_t>(found->second)))
            all.push_back(*found);
        return all;
    }

private:
    template <class Code>
    std::optional<Range> find(const Code* codes, size_t size, size_t start, size_t end) const {
        const auto may_start = [&](Code code) { return may_start_[code & 0xFF]; };
        for (; start < end; ++start) {
            start = static_cast<size_t>(std::find_if(codes + start, codes + end, may_start) - codes);
            size_t longest = start;
            Trie::Cursor cursor = Trie::root();
            for (size_t at = start; start < end && at < size && trie_.step(cursor, codes[at]); ++at) {
                if (cursor.value != Trie::kNone) longest = at + 1;
            }
            if (longest > start) return Range(start, longest);
        }
        return std::nullopt;
    }

    std::array<bool, 256> may_start_{};  // by a character's low byte
    Trie trie_;
};

}  // namespace tokembed::python
