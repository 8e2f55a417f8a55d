#include "rows/batch.hpp"

#include <mutex>
#include <optional>

#include "pieces/long_text.hpp"
#include "pieces/scanner.hpp"
#include "pieces/tagged_text.hpp"
#include "rows/truncation.hpp"
#include "rows/turns.hpp"

namespace tokembed {
namespace {

using std::to_string;

void check_output_size(uint64_t size) {
    if (size <= kMaxOutputTokens) return;
    throw InputError("The call would give " + to_string(size) +
                     " tokens or more, padding included, past the limit of " + to_string(kMaxOutputTokens) +
                     ". Truncate, pad less, or pass fewer texts at a time.");
}

// The pair's layout, with the tokens between its two texts repeated before each further one.
Layout repeat_middle(const Layout& pair, size_t texts) {
    const auto first = std::find_if(pair.begin(), pair.end(), is_text);
    const auto second = std::find_if(first + 1, pair.end(), is_text);
    Slot further = first->text == 1 ? *first : *second;
    Layout layout(pair.begin(), second + 1);
    for (further.text = 2; static_cast<size_t>(further.text) < texts; ++further.text) {
        for (auto slot = first + 1; slot != second; ++slot) layout.emplace_back(*slot).type = further.type;
        layout.push_back(further);
    }
    layout.insert(layout.end(), second + 1, pair.end());
    return layout;
}

// Turns samples into rows, on one thread.
class Assembler {
public:
    Assembler(const Engine& engine, const Inputs& inputs, const Options& options, const LibraryTexts* library,
              Quota& quota, Pulse& pulse, Part& part)
        : engine_(engine),
          inputs_(inputs),
          options_(options),
          library_(library),
          quota_(quota),
          pulse_(pulse),
          part_(part),
          labeller_(engine, inputs, options, pulse),
          reads_ahead_(!library && !engine.spec.characters && inputs.are_bare_texts()) {
        for (Side& side : part.sides) {
            side.tokens.aligned =
                options.aligned || inputs.needs_places() || (!options.tag_tokens && engine.spec.tags_split_tokens());
        }
    }

    // The samples [first, end) come next.
    void expect(size_t first, size_t end) {
        end_sample_ = end;
        // In a small batch, growing these a row at a time takes a tenth of the call.
        const size_t samples = end - first;
        part_.rows.spare(samples);
        part_.members.spare(samples);
        side(0).windows.spare(samples);
    }

    // Growing the ids of many megabytes of text takes a tenth of the call, and room that is never touched is free.
    void expect_text(uint64_t units) {
        if (options_.truncation != Truncation::none) return;
        Tokens& tokens = side(0).tokens;
        tokens.ids.spare(std::min<uint64_t>(units / 2, 1 << 24));
        if (tokens.aligned) tokens.places.spare(std::min<uint64_t>(units / 2, 1 << 22));
    }

    // With a `host`, the sample is one long text that all its threads may read.
    void add(size_t sample, const Host* host) {
        const size_t count = inputs_.sequences(sample);
        check_numbers(sample, count);
        const Layout& layout = layout_for(count);
        const uint64_t specials = layout.size() - count;
        const bool truncates = options_.truncation != Truncation::none;
        if (truncates && options_.max_length < specials) {
            throw InputError(option("max_length", options_.max_length) + " leaves no room for the " +
                             to_string(specials) + " special tokens. Raise it, or pass " +
                             option("add_special_tokens", false) + ".");
        }
        const uint64_t budget = truncates ? options_.max_length - specials : Scanner::kAll;
        const bool stops_early =
            truncates && !options_.overflow && !options_.truncate_left && !inputs_.needs_places() && count <= 2;
        texts_.resize(count);
        read(sample, stops_early ? budget + 1 : Scanner::kAll, stops_early ? nullptr : host);

        Row row{&part_, &layout, 0, static_cast<uint32_t>(sample), 0, 0, 0, 0};
        if (inputs_.needs_places()) label(row);
        share_tokens(texts_, budget, options_);
        for (size_t i = 0; i < count; ++i) cut(row, i);
        if (inputs_.needs_places()) check_targets(row);
        inputs_.in_step ? add_rows_in_step(row) : add_rows(row);
    }

private:
    Side& side(size_t text) { return part_.sides[text > 0]; }

    void check_numbers(size_t sample, size_t count) const {
        if (count == 0) throw InputError("there is no text among its segments. Give at least one, or \"\".");
        for (const SpanTable* table :
             {&inputs_.tags, &inputs_.label_spans, &inputs_.target_spans, &inputs_.answer_spans}) {
            const SpanRange spans = table->of(sample);
            if (spans.empty() || spans.last[-1].text < count) continue;
            const CharSpan& span = spans.last[-1];
            throw InputError("the span (" + to_string(span.start) + ", " + to_string(span.end) + ") lies in text " +
                             to_string(span.text) + ", but the last is " + to_string(count - 1) +
                             ". Count them from 0.");
        }
    }

    const Layout& layout_for(size_t count) {
        const Layout& usual = engine_.spec.layouts[count > 1][options_.special_tokens];
        if (count <= 2) return usual;
        Layout& layout = part_.layouts[count];
        if (layout.empty()) layout = repeat_middle(usual, count);
        return layout;
    }

    Scanner& scanner(size_t text) {
        std::optional<Scanner>& own = scanners_[text > 0];
        return own ? *own : own.emplace(engine_, options_, pulse_, side(text).tokens);
    }

    Scanner& start_scanner(size_t sample, size_t text) {
        const Source source = inputs_.source(sample, text);
        if (source.split_into_words) check_text_size(source.size() + source.count, kNoRow);
        scanner(text).start(source);
        return scanner(text);
    }

    // True if the sample's text could be read together with its neighbours'.
    bool read_ahead(size_t sample, uint64_t enough) {
        Tokens& tokens = side(0).tokens;
        if (next_ahead_ == tokens.text_ends.size()) {
            if (sample + 1 == end_sample_) return false;
            next_ahead_ = 0;
            ahead_first_ = tokens.size();
            // A text that is likely to be cut is left alone, so that it can be stopped early.
            const uint64_t most_units = std::min<uint64_t>(enough, kMaxOutputTokens) * 3;
            scanner(0).read_together(&inputs_.columns[0].texts[sample], end_sample_ - sample, most_units);
            if (tokens.text_ends.size() == 0) return false;
        }
        const uint32_t end = tokens.text_ends[next_ahead_++], spans = static_cast<uint32_t>(tokens.spans.size());
        texts_[0].sequence = {std::exchange(ahead_first_, end), end, spans, spans};
        return true;
    }

    void read(size_t sample, uint64_t enough, const Host* host) {
        if (reads_ahead_ && read_ahead(sample, enough)) return;
        if (!inputs_.split_into_words && sample + 1 < inputs_.count(0))
            inputs_.columns[0].texts[sample + 1].prefetch_start();
        bool has_tags = false;
        const bool removes_markup = !engine_.spec.tags_split_tokens();
        for (size_t i = 0; (removes_markup || inputs_.breaks.given) && !library_ && i < texts_.size(); ++i) {
            const Source source = inputs_.source(sample, i);
            has_tags |= texts_[i].has_tags =
                !source.breaks.empty() || (removes_markup && needs_markup_removed(engine_, source, options_, pulse_));
        }
        // The longer text of a pair gets the odd token of the budget, so read on until it is known which that is.
        const bool has_odd_token =
            texts_.size() == 2 && options_.truncation == Truncation::longest_first && enough % 2 == 0;
        if (has_odd_token && has_tags) {
            enough = Scanner::kAll;
        } else if (has_odd_token && !library_) {
            Scanner& a = start_scanner(sample, 0);
            a.read(enough);
            Scanner& b = start_scanner(sample, 1);
            b.read(enough);
            while (true) {
                Scanner& behind = a.count() <= b.count() ? a : b;
                if (behind.done()) break;
                behind.read(behind.count() + engine_.spec.tuning.chunk / 8 + 1);
            }
            texts_[0].sequence = a.finish();
            texts_[1].sequence = b.finish();
            return;
        }
        for (size_t i = 0; i < texts_.size(); ++i) {
            Tokens& tokens = side(i).tokens;
            Sequence& sequence = texts_[i].sequence;
            if (library_) {
                sequence =
                    add_library_tokens(engine_, inputs_.source(sample, i), (*library_)[sample][i], options_, tokens);
                pulse_.beat(sequence.size());
            } else if (texts_[i].has_tags) {
                if (!tagged_) tagged_ = std::make_unique<TaggedReader>(engine_, options_, pulse_);
                sequence = tagged_->read(inputs_.source(sample, i), enough, tokens);
            } else if (host && scan_in_slices(engine_, inputs_.source(sample, i), options_, *host, tokens)) {
                sequence = tokens.finish(0, 0);
            } else {
                start_scanner(sample, i).read(enough);
                sequence = scanner(i).finish();
            }
            check_output_size(tokens.ids.size());
        }
    }

    void label(Row& row) {
        if (inputs_.has_turns())
            return label_turns(engine_, inputs_, options_, row.sample, texts_[0].sequence, side(0).tokens, coverage_);
        row.first_target = static_cast<uint32_t>(part_.targets.size());
        row.targets = static_cast<uint32_t>(inputs_.target_spans.of(row.sample).size());
        Target* const targets = part_.targets.spare(row.targets);
        Target answer{0, 0, static_cast<uint32_t>(texts_.size() - 1), 0};
        for (uint32_t i = 0; i < texts_.size(); ++i) {
            labeller_.add(row.sample, i, texts_[i].sequence, side(i).tokens, targets, answer);
        }
        part_.targets.resize(row.first_target + row.targets);
        if (inputs_.answer_spans.given) part_.targets.push(answer);
    }

    void cut(const Row& row, size_t index) {
        Share& text = texts_[index];
        std::vector<Range> targets;
        for (const CharSpan& span : options_.overflow ? inputs_.target_spans.of(row.sample, index) : SpanRange{}) {
            const Target& target = part_.targets[row.first_target + span.order];
            if (target.begin < target.end) targets.push_back({target.begin, target.end});
        }
        if (inputs_.answer_spans.given && row.answer().text == index && row.answer().begin < row.answer().end)
            targets.push_back({row.answer().begin, row.answer().end});
        text.first_window = static_cast<uint32_t>(side(index).windows.size());
        cut_windows(side(index), text.sequence, text.room, std::move(targets), engine_.spec.tags, options_, quota_,
                    pulse_);
        text.windows = static_cast<uint32_t>(side(index).windows.size()) - text.first_window;
    }

    void check_targets(const Row& row) {
        for (const CharSpan& span : inputs_.target_spans.of(row.sample)) {
            check_target("target", inputs_.target_spans, span, part_.targets[row.first_target + span.order], row);
        }
        for (const CharSpan& span : inputs_.answer_spans.of(row.sample)) {
            if (span.order == 0) check_target("answer", inputs_.answer_spans, span, row.answer(), row);
        }
    }

    // A target that is in no row would never be trained on. Without overflow, truncation was asked to drop some.
    void check_target(const char* kind, const SpanTable& table, const CharSpan& span, const Target& target,
                      const Row& row) {
        if (part_.target_fault) return;
        const Label& label = table.labels[span.label];
        if (target.begin == target.end) {
            part_.target_fault.emplace(covers_no_token(kind, span, label), row.sample);
        } else if (options_.overflow && !is_held(target)) {
            part_.target_fault.emplace(std::string("the ") + kind + " span " + describe(span, label.name) + " has " +
                                           to_string(target.end - target.begin) +
                                           " tokens, and no window has room for them. Shorten or remove it, or raise " +
                                           option("max_length") + " if the model takes more.",
                                       row.sample);
        }
    }

    bool is_held(const Target& target) {
        const Window* const first = side(target.text).windows.data() + texts_[target.text].first_window;
        const Window* const last = first + texts_[target.text].windows;
        const Window* const found = std::partition_point(first, last, [&](const Window& window) {
            return options_.truncate_left ? window.begin > target.begin : window.end < target.end;
        });
        return found != last && found->begin <= target.begin && target.end <= found->end;
    }

    // A text that has run out of windows repeats its last.
    void add_rows_in_step(const Row& start) {
        uint32_t rows = 1;
        for (const Share& text : texts_) rows = std::max(rows, text.windows);
        for (uint32_t row = 0; row < rows; ++row) {
            for (Share& text : texts_) text.window = std::min(row, text.windows - 1);
            add_row(start);
        }
    }

    // Every window of each text meets every window of the others.
    void add_rows(const Row& start) {
        uint64_t rows = 1, counted = 1;
        for (Share& text : texts_) {
            text.window = 0;
            rows = std::min(rows * text.windows, 2 * kMaxOutputTokens);
            counted += text.windows - 1;
        }
        if (rows > counted) quota_.take_windows(rows - counted);
        add_row(start);
        if (texts_.size() == 2) {  // in the reference's order
            const auto first = std::find_if(start.layout->begin(), start.layout->end(), is_text);
            Share &outer = texts_[first->text != 0], &inner = texts_[first->text == 0];
            for (outer.window = 1; outer.window < outer.windows; ++outer.window) {
                for (inner.window = 0; inner.window < inner.windows; ++inner.window) add_row(start);
            }
            for (outer.window = 0, inner.window = 1; inner.window < inner.windows; ++inner.window) add_row(start);
            return;
        }
        while (--rows > 0) {
            for (auto text = texts_.rbegin(); ++text->window == text->windows; ++text) text->window = 0;
            add_row(start);
        }
    }

    void add_row(Row row) {
        row.members = static_cast<uint32_t>(part_.members.size());
        uint64_t length = row.layout->size() - texts_.size();
        for (size_t i = 0; i < texts_.size(); ++i) {
            const uint32_t index = texts_[i].first_window + texts_[i].window;
            part_.members.push(index);
            length += side(i).windows[index].size();
            row.spans += side(i).windows[index].spans;
        }
        check_output_size(part_.members.size());
        pulse_.beat(texts_.size());
        row.length = static_cast<uint32_t>(std::min(length, kMaxOutputTokens + 1));
        part_.rows.push(row);
    }

    const Engine& engine_;
    const Inputs& inputs_;
    const Options& options_;
    const LibraryTexts* const library_;
    Quota& quota_;
    Pulse& pulse_;
    Part& part_;
    Labeller labeller_;
    const bool reads_ahead_;
    size_t end_sample_ = 0;
    size_t next_ahead_ = 0;     // among the texts that were read together, the next sample's
    uint32_t ahead_first_ = 0;  // and its first token
    Coverage coverage_;
    std::optional<Scanner> scanners_[2];
    std::unique_ptr<TaggedReader> tagged_;
    std::vector<Share> texts_;  // of the present sample
};

// Neighbouring samples that one thread takes together, and where their rows went.
struct Block {
    size_t first_sample, end_sample;
    const Part* part = nullptr;
    size_t first_row = 0, end_row = 0;
};

std::vector<Block> make_blocks(const Inputs& inputs, uint64_t block_size) {
    constexpr uint64_t kSampleCost = 16;
    std::vector<Block> blocks;
    uint64_t size = block_size;
    for (size_t sample = 0; sample < inputs.size(); ++sample) {
        if (size >= block_size) {
            blocks.push_back({sample, sample});
            size = 0;
        }
        for (size_t text = inputs.sequences(sample); text-- > 0;)
            size += kSampleCost + inputs.source(sample, text).size();
        ++blocks.back().end_sample;
    }
    return blocks;
}

void measure(Batch& batch) {
    const Options& options = batch.options;
    uint64_t padded = options.padding == Padding::max_length ? options.max_length : 0;
    for (size_t i = 0; i < batch.rows.size(); ++i) {
        if (options.padding == Padding::longest) padded = std::max<uint64_t>(padded, batch.rows[i].length);
        if (!options.pad_spans) continue;
        batch.padded_spans = std::max(batch.padded_spans, batch.rows[i].spans);
        batch.padded_targets = std::max(batch.padded_targets, batch.rows[i].targets);
    }
    if (options.truncation != Truncation::none) padded = std::min(padded, options.max_length);
    if (options.pad_multiple && padded % options.pad_multiple)
        padded += options.pad_multiple - padded % options.pad_multiple;
    check_output_size(padded);
    batch.padded_length = static_cast<uint32_t>(padded);
    for (size_t i = 0; i < batch.rows.size(); ++i) {
        const uint32_t length = batch.length(batch.rows[i]);
        batch.shortest = i ? std::min(batch.shortest, length) : length;
        batch.longest = std::max(batch.longest, length);
        batch.total_length += length;
        batch.total_spans += batch.spans(batch.rows[i]);
        batch.total_targets += batch.targets(batch.rows[i]);
    }
    check_output_size(std::max(batch.total_length, batch.total_spans));
}

void gather_faults(Batch& batch, const Inputs& inputs) {
    std::optional<InputError>& fault = batch.target_fault;
    for (const auto& part : batch.parts) {
        if (part->target_fault && (!fault || part->target_fault->row < fault->row)) fault = part->target_fault;
    }
    for (size_t i = 0; batch.has_answers && !fault && i < batch.rows.size(); ++i) {
        const Row& row = batch.rows[i];
        if (row.holds(row.answer()) || row.no_answer(batch.cls_id) >= 0) continue;
        fault.emplace(
            "no token can stand for a missing answer, since the row has no classification token and nothing "
            "before its context. Give a question as the first text.",
            row.sample);
    }
    if (fault || !inputs.target_spans.given) return;
    uint64_t listed = 0;
    for (size_t i = 0; i < batch.rows.size(); ++i) listed += batch.rows[i].targets;
    if (listed - inputs.target_spans.spans.size() <= kMaxWindowTargets && batch.total_targets <= kMaxOutputTokens)
        return;
    fault.emplace("Every window lists all the target spans of its text, which here makes " +
                  to_string(batch.total_targets) + ", past the limit of " + to_string(kMaxWindowTargets) +
                  ". Split long texts, raise " + option("max_length") + ", or pass fewer texts at a time.");
}

}  // namespace

int64_t Row::no_answer(int32_t cls) const {
    int64_t position = 0;
    const Slot* first = nullptr;
    for (const Slot& slot : *layout) {
        if (!is_text(slot) && slot.id == cls) return position;
        position += is_text(slot) ? window(slot.text).size() : 1;
        if (!first && position > 0) first = &slot;
    }
    return first && first->text != static_cast<int>(answer().text) ? 0 : -1;
}

Batch encode(const Engine& engine, const Inputs& inputs, const Options& options, const Host& host,
             const LibraryTexts* library) {
    check_output_size(inputs.size());
    Batch batch{&engine, options, {}, {}};
    batch.has_labels = inputs.has_labels();
    batch.has_roles = inputs.role_spans.given;
    batch.has_answers = inputs.answer_spans.given;
    batch.cls_id = inputs.answer_spans.outside;
    batch.in_step = inputs.in_step;
    std::vector<Block> blocks = make_blocks(inputs, engine.spec.tuning.block);
    const bool one_text = inputs.size() == 1 && inputs.sequences(0) == 1 && host.threads > 1;
    uint64_t units = 0;
    for (const Text& text : inputs.columns[0].texts) units += text.size;
    Quota quota;
    std::mutex parts_lock;
    // Waking a thread costs about as much as a block.
    const Host sized{static_cast<unsigned>(std::min<size_t>(host.threads, blocks.size() / 2)), host.poll};
    const auto work = [&](JobQueue& jobs, Pulse& pulse) {
        Part& part = *[&] {
            const std::lock_guard<std::mutex> guard(parts_lock);
            return batch.parts.emplace_back(std::make_unique<Part>()).get();
        }();
        Assembler assembler(engine, inputs, batch.options, library, quota, pulse, part);
        if (blocks.size() > 1) assembler.expect_text(units / std::max(sized.threads, 1u));
        for (size_t job; jobs.next(job);) {
            Block& block = blocks[job];
            block.part = &part;
            block.first_row = part.rows.size();
            assembler.expect(block.first_sample, block.end_sample);
            for (size_t sample = block.first_sample; sample < block.end_sample; ++sample) {
                try {
                    assembler.add(sample, one_text ? &host : nullptr);
                } catch (InputError& error) {
                    error.row = static_cast<int64_t>(sample);
                    throw;
                }
                // Also keeps the next sample's indices within 32 bits.
                for (const Side& side : part.sides)
                    check_output_size(std::max(side.tokens.ids.size(), side.extras.size()));
            }
            block.end_row = part.rows.size();
        }
    };
    run_jobs(blocks.size(), sized, std::cref(work));  // A copy would be put on the heap.
    if (batch.parts.size() == 1) {
        batch.rows = std::move(batch.parts[0]->rows);
    } else {
        for (const Block& block : blocks)
            batch.rows.append(block.part->rows.data() + block.first_row, block.end_row - block.first_row);
        for (const auto& part : batch.parts) part->rows = Buffer<Row>();
    }
    measure(batch);
    gather_faults(batch, inputs);
    return batch;
}

}  // namespace tokembed
