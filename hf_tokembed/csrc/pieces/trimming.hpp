// RoBERTa's post-processor leaves the spaces at a token's ends out of its offsets. Tokens of any making come here.
#pragma once

#include <map>
#include <string_view>
#include <utility>
#include <vector>

#include "pieces/tokens.hpp"
#include "spec.hpp"

namespace tokembed {

class Trimmer {
public:
    Trimmer() : margins_(1) {}
    explicit Trimmer(const EngineSpec& spec);

    void note(std::string_view token, size_t id);

    // Drops one character of `text` from each end of a place for every space at that end of its token's own text.
    // The places hold positions. Their tokens came from the part of the text that starts at `origin`.
    void trim(const Text& text, uint32_t origin, const int32_t* ids, Place* places, size_t count, bool byte_offsets,
              Tokens& out) const;

private:
    struct Margins {
        uint32_t leading = 0, trailing = 0;
    };

    static Margins margins_of(std::string_view token);

    bool keep_first_space_ = false;
    std::map<std::pair<uint32_t, uint32_t>, size_t> numbers_{{{0, 0}, 0}};  // places in `margins_`
    std::vector<Margins> margins_;                                          // the few that differ
    std::vector<uint16_t> kinds_;  // by id, the number of its margins, in a table that stays in the CPU's cache
};

}  // namespace tokembed
