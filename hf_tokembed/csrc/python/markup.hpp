// Tags without tokens: a text's plain text and spans, and the names that it uses.
#pragma once

#include "objects.hpp"
#include "pieces/plain_text.hpp"

namespace tokembed::python {

nb::object to_string(std::u32string_view text);

// As `remove_markup`, but it sets the row of an error, and stops at a signal.
PlainText plain_text(const Engine& engine, const Inputs& inputs, size_t sample, size_t text, const Options& options);

// For each text, (plain text, spans). A span is (start, end, start, end, name), first in the plain text's characters
// and then in the source's.
nb::list read_markup(const Engine& engine, const Inputs& inputs, const Options& options);

// The names that open a tag in any of the texts, and those that close one, as two sets.
nb::tuple markup_names(const Inputs& inputs);

}  // namespace tokembed::python
