// Builds BPE and Unigram pipelines from what tokenization/engine/pipeline.py has recognised.
#pragma once

#include "objects.hpp"
#include "subwords/pipeline.hpp"

namespace tokembed::python {

struct SharedPipeline {
    std::shared_ptr<const Pipeline> pipeline;
};

void bind_pipelines(nb::module_& module);

}  // namespace tokembed::python
