// A tokenizer compiled for speed. It never changes, so any number of calls may share it.
#pragma once

#include <memory>
#include <vector>

#include "inputs.hpp"
#include "pieces/splitter.hpp"
#include "pieces/trimming.hpp"
#include "spec.hpp"
#include "text/added_tokens.hpp"
#include "text/kernels.hpp"
#include "text/tag_syntax.hpp"

namespace tokembed {

struct Engine {
    // An `earlier` engine with the same pieces lends them, and `from` then needs no vocabulary.
    explicit Engine(EngineSpec from, const Engine* earlier = nullptr);

    bool is_tag(int32_t id) const {
        return static_cast<size_t>(id) < tag_ids.size() && tag_ids[static_cast<size_t>(id)];
    }

    bool finds_tags(const Source& source, const Options& options) const {
        return !spec.tags.empty() && !source.has_spans && !options.split_special_tokens;
    }

    // Tags that must split no token are taken out before a Scanner sees the text.
    bool scans_for_tags(const Source& source, const Options& options) const {
        return spec.tags_split_tokens() && finds_tags(source, options);
    }

    // The position of the next character in text[position, end) that may start an added token or a tag, or `end`.
    uint32_t next_candidate(const Text& text, uint32_t position, uint32_t end) const;

    EngineSpec spec;  // without its vocabulary
    const Kernels& kernels;
    std::unique_ptr<Model> model;  // null if the pieces come from another library
    AddedTokens added;             // those matched in the source text
    AddedTokens hiders;            // those that hide a tag which they overlap
    TagSyntax tag_syntax;
    Trimmer trimmer;
    // True if a text cut before a space gives the same tokens in two parts, tags aside.
    bool splits_at_spaces;

private:
    std::vector<bool> tag_ids;
    ByteSet first_bytes;           // of the candidates
    std::vector<bool> candidates;  // by code point, beyond ASCII
};

}  // namespace tokembed
