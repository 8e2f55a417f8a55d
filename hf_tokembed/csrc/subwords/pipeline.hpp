// BPE and Unigram pipelines: a normaliser, a word finder and a word model.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "pieces/splitter.hpp"
#include "pieces/trimming.hpp"
#include "subwords/vocabulary.hpp"
#include "text/steps.hpp"
#include "text/word_patterns.hpp"

namespace tokembed {

struct PipelineSpec {
    std::vector<NormalizerStep> normalizer;
    // Byte-level BPE has a pattern. SentencePiece's words end at whitespace, before each space, or nowhere.
    enum class Words { pattern, blanks, spaces, whole } words = Words::pattern;
    WordPattern pattern;
    // Which stretches between added tokens are made to start with a space.
    enum class Prefix { never, first, always } prefix = Prefix::never;
};

// What takes a while to build, and does not depend on the added tokens.
struct Pipeline;

std::shared_ptr<const Pipeline> make_pipeline(const PipelineSpec& spec, std::shared_ptr<const Vocabulary> vocabulary,
                                              const Kernels& kernels);
// It knows the whole vocabulary, so that an engine with one more added token need not read that again.
const Trimmer& trimmer_of(const Pipeline& pipeline);
std::unique_ptr<Model> make_pipeline_model(std::shared_ptr<const Pipeline> pipeline,
                                           const std::vector<AddedToken>& added);

}  // namespace tokembed
