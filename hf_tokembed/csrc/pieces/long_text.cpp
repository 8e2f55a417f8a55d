#include "pieces/long_text.hpp"

#include "pieces/scanner.hpp"

namespace tokembed {
namespace {

struct Slice {
    Text text;
    Tokens tokens;
    uint32_t extent = 0;  // in the unit of offsets
};

std::vector<Slice> make_slices(const Engine& engine, const Text& text, uint32_t slice_size, const Host& host) {
    const std::atomic<bool> never{false};
    Pulse pulse(&host, never);
    // Before an added token, a normaliser would take the space for the end of a text.
    const auto can_cut = [&](uint32_t at) {
        return engine.model->can_slice(text, at) &&
               (at + 1 == text.size || engine.next_candidate(text, at + 1, at + 2) > at + 1);
    };
    std::vector<Slice> slices;
    for (uint32_t start = 0; start < text.size;) {
        uint32_t end = std::min(text.size, start + slice_size);
        for (; end < text.size && !can_cut(end); ++end) pulse.beat(1);
        slices.emplace_back().text = text.slice(start, end);
        start = end;
    }
    return slices;
}

}  // namespace

bool scan_in_slices(const Engine& engine, const Source& source, const Options& options, const Host& host, Tokens& out) {
    const uint32_t slice_size = 4 * engine.spec.tuning.block;
    if (!engine.splits_at_spaces || source.split_into_words || source.has_spans ||
        (out.aligned && engine.model->words_hold_spaces()) || source.size() < 2 * uint64_t{slice_size})
        return false;
    std::vector<Slice> slices = make_slices(engine, source.texts[0], slice_size, host);
    // With tags declared, an opener's attributes could cross a cut, so a text that may hold one is read in one go.
    if (engine.scans_for_tags(source, options) &&
        engine.next_candidate(source.texts[0], 0, source.texts[0].size) < source.texts[0].size)
        return false;
    try {
        run_jobs(slices.size(), host, [&](JobQueue& jobs, Pulse& pulse) {
            for (size_t job; jobs.next(job);) {
                Slice& slice = slices[job];
                slice.tokens.aligned = out.aligned;
                Scanner scanner(engine, options, pulse, slice.tokens);
                scanner.start({&slice.text, 1});
                scanner.read(Scanner::kAll);
                if (out.aligned) slice.extent = Ruler(slice.text, options.byte_offsets).measure(slice.text.size);
            }
        });
    } catch (const InputError&) {
        return false;
    }

    size_t total = 0;
    for (const Slice& slice : slices) total += slice.tokens.size();
    out.ids.spare(total);
    uint32_t offset = 0;
    for (Slice& slice : slices) {
        const Tokens tokens = std::move(slice.tokens);
        out.ids.append(tokens.ids.data(), tokens.size());
        for (size_t i = 0; i < tokens.places.size(); ++i) {
            const Place& place = tokens.places[i];
            const bool has_surface = place.surface != kNoSurface;
            out.places.push(
                {place.start + offset, place.end + offset, place.word == kNoWord ? kNoWord : place.word + out.words,
                 has_surface ? out.add_surface(tokens.surfaces[static_cast<size_t>(place.surface)].text) : kNoSurface});
        }
        offset += slice.extent;
        out.words += tokens.words;
    }
    return true;
}

}  // namespace tokembed
