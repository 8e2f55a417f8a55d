// Reads one sequence into tokens, a chunk at a time, so that truncation can stop it early.
// It cuts out added tokens and tags, and hands the text between them to the model's splitter.
#pragma once

#include "engine.hpp"
#include "inputs.hpp"
#include "parallel.hpp"
#include "pieces/tag_tracker.hpp"

namespace tokembed {

class Scanner {
public:
    static constexpr uint64_t kAll = ~uint64_t{0};

    // Positions are left as the splitter gave them, untrimmed.
    enum class Places { offsets, positions };

    Scanner(const Engine& engine, const Options& options, Pulse& pulse, Tokens& out, Places places = Places::offsets);

    void start(const Source& source);
    // Reads on until the sequence has at least `tokens` tokens, or ends.
    void read(uint64_t tokens);
    // Completes the offsets and spans of what was read.
    Sequence finish();

    // Short texts without an added token or a tag are quicker to split together. This reads as many such as fill a
    // chunk, from the first on, each as a sequence. Their tokens then end at the `text_ends`, of which there may be
    // none.
    void read_together(const Text* texts, size_t count, uint64_t most_units);

    bool done() const { return index_ == source_.count; }
    uint32_t count() const { return out_.size() - first_; }

private:
    void read_chunk(uint64_t wanted_units);
    uint32_t chunk_end(uint64_t wanted_units) const;
    void examine(uint32_t position, uint32_t wall);
    void feed_until(uint32_t end);
    void check_rest();
    void start_text();
    void end_text();
    void round_ends(const Text& text, uint32_t first, uint32_t last);
    void make_offsets(const Text& text, uint32_t first, uint32_t last);

    const Engine& engine_;
    const Options& options_;
    Pulse& pulse_;
    Tokens& out_;
    const Places places_;
    std::unique_ptr<Splitter> splitter_;
    TagTracker tags_;

    Source source_;
    bool finds_tags_ = false;
    uint32_t first_ = 0;  // the sequence's first token
    uint64_t plain_ = 0;  // units read so far that are not markup

    size_t index_ = 0;  // of the current text
    Text text_;
    uint32_t text_first_ = 0;  // its first token
    uint32_t taken_ = 0;       // text before it has been fed or cut
    uint32_t search_ = 0;      // no added token or tag starts before it
    uint32_t floor_ = 0;       // the latest tag given as a character span
};

}  // namespace tokembed
