// Turns the spans of a rendered chat into each token's role, and into labels for the tokens that a model must write.
#pragma once

#include "engine.hpp"
#include "inputs.hpp"
#include "pieces/coverage.hpp"

namespace tokembed {

// Appends to `tokens` the labels and the roles of the sample's only sequence, as far as `inputs` has spans for them.
void label_turns(const Engine& engine, const Inputs& inputs, const Options& options, size_t sample,
                 const Sequence& sequence, Tokens& tokens, Coverage& coverage);

}  // namespace tokembed
