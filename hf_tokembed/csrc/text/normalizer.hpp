// The BERT normaliser: clean, pad Chinese characters, NFD, drop accents, lower-case.
#pragma once

#include <string>
#include <vector>

#include "buffer.hpp"
#include "parallel.hpp"
#include "text/kernels.hpp"
#include "text/text.hpp"

namespace tokembed {

struct NormalizerSpec {
    bool clean = true;
    bool pad_chinese = true;
    bool strip_accents = true;
    bool lower_case = true;
    bool lowers_first = false;  // `lower_case` comes before the other steps, which changes only some origins
};

// Text in normal form (see normal_form.hpp). If it is `aligned`, each byte has the position of its source character.
struct Normalized {
    bool aligned = false;
    Buffer<uint8_t> bytes;
    Buffer<uint32_t> origins;
    Pulse* pulse = nullptr;  // a run of marks is normalised whole, however long, so that work must be stoppable

    void beat(uint64_t work) {
        if (pulse) pulse->beat(work);
    }
};

// True if NFD could move the character past its neighbours, so that a text must not be normalised in parts cut there.
bool joins_previous(char32_t code);

class Normalizer {
public:
    Normalizer(NormalizerSpec spec, const Kernels& kernels);

    // Appends the normal form of text[start, end).
    void append(const Text& text, uint32_t start, uint32_t end, Normalized& out) const;

    std::string normal_form(std::string_view utf8) const;

private:
    template <Encoding E, bool Aligned>
    bool append_by_table(Text text, uint32_t position, uint32_t end, Normalized& out) const;
    void append_reordering(const Text& text, uint32_t position, uint32_t end, Normalized& out) const;

    // The steps up to NFD, and those after it.
    size_t expand(char32_t code, char32_t* out) const;
    uint8_t* finish(char32_t code, uint8_t* out) const;
    // All the steps for one character, or null if the result depends on its neighbours.
    uint8_t* write_alone(char32_t code, uint8_t* out) const;

    NormalizerSpec spec_;
    const Kernels& kernels_;
    // For each code point below U+10000: up to seven bytes of normal form, with their count in the top byte.
    std::vector<uint64_t> table_;
};

}  // namespace tokembed
