#include "rows/batch.hpp"

#include <mutex>
#include <optional>

#include "pieces/long_text.hpp"
#include "pieces/scanner.hpp"

namespace tokembed {
namespace {

using std::to_string;

struct Rooms {
    uint64_t of[2];
};

// How the reference shares `budget` tokens between two sequences that together have more.
Rooms share(uint64_t first, uint64_t second, bool pair, uint64_t budget, Truncation strategy) {
    if (budget == 0) return {{0, 0}};
    if (strategy == Truncation::longest_first) {
        const uint64_t shorter = std::min({first, second, budget / 2});
        return first > second ? Rooms{{budget - shorter, shorter}} : Rooms{{shorter, budget - shorter}};
    }
    const bool cuts_first = strategy == Truncation::only_first;
    if (!cuts_first && !pair) {
        throw InputError("truncation=\"only_second\" needs a text_pair to cut. Pass one, or use truncation=True.");
    }
    const uint64_t kept = cuts_first ? second : first;
    if (kept >= budget) {
        throw InputError(std::string("the ") + (cuts_first ? "second" : "first") + " text alone fills the " +
                         to_string(budget) + " tokens that max_length leaves, and only the other may be cut. " +
                         "Raise max_length, or use truncation=True.");
    }
    return cuts_first ? Rooms{{budget - kept, kept}} : Rooms{{kept, budget - kept}};
}

// Turns samples into rows, on one thread.
class Assembler {
public:
    Assembler(const Engine& engine, const Inputs& inputs, const Options& options, Quota& quota, Pulse& pulse,
              Part& part)
        : engine_(engine), inputs_(inputs), options_(options), quota_(quota), pulse_(pulse), part_(part) {
        for (Side& side : part.sides) side.tokens.aligned = options.aligned || !options.tag_tokens;
    }

    // With a `host`, the sample is one long text that all its threads may read.
    void add(size_t sample, const Host* host) {
        const bool pair = inputs_.is_pair(sample);
        const Layout& layout = engine_.spec.layouts[pair][options_.special_tokens];
        const uint64_t specials = layout.size() - 1 - pair;
        const bool truncates = options_.truncation != Truncation::none;
        if (truncates && options_.max_length < specials) {
            throw InputError("max_length=" + to_string(options_.max_length) + " leaves no room for the " +
                             to_string(specials) + " special tokens. Raise it, or pass add_special_tokens=False.");
        }
        const uint64_t budget = truncates ? options_.max_length - specials : Scanner::kAll;
        const bool stops_early = truncates && !options_.overflow && !options_.truncate_left;

        const uint32_t firsts[2] = {part_.sides[0].tokens.size(), part_.sides[1].tokens.size()};
        if (stops_early || !host ||
            !scan_in_slices(engine_, inputs_.source(sample, 0), options_, *host, part_.sides[0].tokens)) {
            scan(sample, pair, stops_early ? budget + 1 : Scanner::kAll);
        }
        const uint64_t sizes[2] = {part_.sides[0].tokens.size() - firsts[0], part_.sides[1].tokens.size() - firsts[1]};
        const Rooms rooms = sizes[0] + sizes[1] > budget ? share(sizes[0], sizes[1], pair, budget, options_.truncation)
                                                         : Rooms{{budget, budget}};
        uint32_t begins[2] = {0, 0}, counts[2] = {1, 1};
        for (int side = 0; side <= int{pair}; ++side) {
            begins[side] = static_cast<uint32_t>(part_.sides[side].windows.size());
            cut_windows(part_.sides[side], firsts[side], rooms.of[side], engine_.spec.tags, options_, quota_, pulse_);
            counts[side] = static_cast<uint32_t>(part_.sides[side].windows.size()) - begins[side];
        }
        add_rows(static_cast<uint32_t>(sample), layout, begins, counts);
    }

private:
    void scan(size_t sample, bool pair, uint64_t enough) {
        for (int side = 0; side <= int{pair}; ++side) {
            if (!scanners_[side]) scanners_[side].emplace(engine_, options_, pulse_, part_.sides[side].tokens);
            const Source source = inputs_.source(sample, side);
            if (source.split_into_words) check_text_size(source.size() + source.count, kNoRow);
            scanners_[side]->start(source);
            scanners_[side]->read(enough);
        }
        // The longer text gets the odd token of the budget, so read on until it is known which that is.
        if (pair && options_.truncation == Truncation::longest_first && enough % 2 == 0) {
            Scanner &a = *scanners_[0], &b = *scanners_[1];
            while (true) {
                Scanner& behind = a.count() <= b.count() ? a : b;
                if (behind.done()) break;
                behind.read(behind.count() + engine_.spec.tuning.chunk / 8 + 1);
            }
        }
        for (int side = 0; side <= int{pair}; ++side) scanners_[side]->finish();
    }

    // Every window of one text meets every window of the other, in the reference's order.
    void add_rows(uint32_t sample, const Layout& layout, const uint32_t* begins, const uint32_t* counts) {
        const auto is_text = [](const Slot& slot) { return slot.side != Slot::kSpecial; };
        const int outer = std::find_if(layout.begin(), layout.end(), is_text)->side, inner = 1 - outer;
        const auto add_row = [&](uint32_t i, uint32_t j) {
            Row row{part_.sides, &layout, {}, sample, 0, 0};
            row.windows[outer] = begins[outer] + i;
            row.windows[inner] = begins[inner] + j;
            uint64_t length = 0;
            for (const Slot& slot : layout) {
                length += is_text(slot) ? row.window(slot.side).size() : 1;
                row.spans += is_text(slot) ? row.window(slot.side).spans : 0;
            }
            row.length = static_cast<uint32_t>(std::min(length, kMaxOutputTokens + 1));
            part_.rows.push(row);
        };
        if (counts[0] > 1 && counts[1] > 1) quota_.take_windows(uint64_t{counts[0] - 1} * (counts[1] - 1));
        add_row(0, 0);
        for (uint32_t i = 1; i < counts[outer]; ++i) {
            for (uint32_t j = 0; j < counts[inner]; ++j) add_row(i, j);
        }
        for (uint32_t j = 1; j < counts[inner]; ++j) add_row(0, j);
    }

    const Engine& engine_;
    const Inputs& inputs_;
    const Options& options_;
    Quota& quota_;
    Pulse& pulse_;
    Part& part_;
    std::optional<Scanner> scanners_[2];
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
        size += kSampleCost + inputs.source(sample, 0).size() +
                (inputs.is_pair(sample) ? inputs.source(sample, 1).size() : 0);
        ++blocks.back().end_sample;
    }
    return blocks;
}

void check_output_size(uint64_t size) {
    if (size <= kMaxOutputTokens) return;
    throw InputError("The call would give " + to_string(size) +
                     " tokens or more, padding included, past the limit of " + to_string(kMaxOutputTokens) +
                     ". Truncate, pad less, or pass fewer texts at a time.");
}

void measure(Batch& batch) {
    const Options& options = batch.options;
    uint64_t padded = options.padding == Padding::max_length ? options.max_length : 0;
    for (size_t i = 0; i < batch.rows.size(); ++i) {
        if (options.padding == Padding::longest) padded = std::max<uint64_t>(padded, batch.rows[i].length);
        if (options.pad_tag_spans) batch.padded_spans = std::max(batch.padded_spans, batch.rows[i].spans);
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
    }
    check_output_size(std::max(batch.total_length, batch.total_spans));
}

}  // namespace

Batch encode(const Engine& engine, const Inputs& inputs, const Options& options, const Host& host) {
    check_output_size(inputs.size());
    Batch batch{&engine, options, {}, {}};
    std::vector<Block> blocks = make_blocks(inputs, engine.spec.tuning.block);
    const bool one_text = inputs.size() == 1 && !inputs.is_pair(0) && host.threads > 1;
    Quota quota;
    std::mutex parts_lock;
    // Starting a thread costs about as much as a block.
    const Host sized{static_cast<unsigned>(std::min<size_t>(host.threads, blocks.size() / 2)), host.poll};
    run_jobs(blocks.size(), sized, [&](JobQueue& jobs, Pulse& pulse) {
        Part& part = *[&] {
            const std::lock_guard<std::mutex> guard(parts_lock);
            return batch.parts.emplace_back(std::make_unique<Part>()).get();
        }();
        Assembler assembler(engine, inputs, batch.options, quota, pulse, part);
        for (size_t job; jobs.next(job);) {
            Block& block = blocks[job];
            block.part = &part;
            block.first_row = part.rows.size();
            for (size_t sample = block.first_sample; sample < block.end_sample; ++sample) {
                if (!inputs.split_into_words && sample + 1 < inputs.size())
                    inputs.columns[0].texts[sample + 1].prefetch_start();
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
    });
    if (batch.parts.size() == 1) {
        batch.rows = std::move(batch.parts[0]->rows);
    } else {
        for (const Block& block : blocks)
            batch.rows.append(block.part->rows.data() + block.first_row, block.end_row - block.first_row);
        for (const auto& part : batch.parts) part->rows = Buffer<Row>();
    }
    measure(batch);
    return batch;
}

}  // namespace tokembed
