// BPE and Unigram read a text that has tags as another library does: plainly, with the tags put back afterwards.
#pragma once

#include "pieces/library_tokens.hpp"
#include "pieces/scanner.hpp"

namespace tokembed {

// False if a Scanner can read the source as it is.
bool needs_markup_removed(const Engine& engine, const Source& source, const Options& options, Pulse& pulse);

class TaggedReader {
public:
    TaggedReader(const Engine& engine, const Options& options, Pulse& pulse);

    // The first `enough` tokens are those of the whole source. All of its markup is checked.
    Sequence read(const Source& source, uint64_t enough, Tokens& out);

private:
    bool read_part(const Text& part, uint64_t enough);

    const Engine& engine_;
    const Options& options_;
    Pulse& pulse_;
    Tokens tokens_;
    Scanner scanner_;
    LibraryText text_;
};

}  // namespace tokembed
