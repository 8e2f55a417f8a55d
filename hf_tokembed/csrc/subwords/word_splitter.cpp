#include "subwords/word_splitter.hpp"

namespace tokembed {
namespace {

uint32_t source_end(const Text& text, uint32_t last) {
    if (text.encoding != Encoding::utf8 || text.units<Encoding::utf8>()[last] < 0x80) return last + 1;
    return last + text.at(last).width;
}

inline WordCache::Probe probe_for(WordCache::Entry* entries, const uint8_t* bytes, uint32_t start, uint32_t end) {
    const WordCache::Key key = WordCache::key(bytes + start, end - start);
    prefetch(entries + WordCache::home(key));
    return {key, entries + WordCache::home(key)};
}

}  // namespace

WordSplitter::~WordSplitter() {
    if (refusals_) caches_->short_words.count_refusals(refusals_);
}

void WordSplitter::split(const Words& words) {
    for (size_t first = 0; first < words.count; first += kGroup) {
        if (!caches_ || caches_->is_spent()) caches_ = current_.get();
        const size_t count = std::min(kGroup, words.count - first);
        out_.aligned ? split_group<true>(words, first, count) : split_group<false>(words, first, count);
        if (refusals_ >= 16) caches_->short_words.count_refusals(std::exchange(refusals_, 0));
        space_.pulse.beat(count);
    }
    if (!words.are_one) out_.words += static_cast<int32_t>(words.count);
}

template <bool Aligned>
void WordSplitter::split_group(const Words& words, size_t first, size_t count) {
    const uint8_t* const bytes = words.bytes;
    const uint32_t *const starts = words.starts + first, *const ends = words.ends + first;
    WordCache::Entry* const entries = caches_->short_words.entries();
    WordCache::Probe probes[kGroup];
    for (size_t i = 0; i < count; ++i) probes[i] = probe_for(entries, bytes, starts[i], ends[i]);

    // The other words are rare, so all that they need is far away. It too is asked for early.
    uint16_t misses[kGroup + 1];
    uint64_t hashes[kGroup];
    size_t missed = 0;
    for (size_t i = 0; i < count; ++i) {
        misses[missed] = static_cast<uint16_t>(i);
        missed += !probes[i].hits();
    }
    misses[missed] = static_cast<uint16_t>(count);
    const auto word_at = [&](size_t i) { return view_of(bytes + starts[i], ends[i] - starts[i]); };
    for (size_t k = 0; k < missed; ++k) {
        hashes[k] = hash_of(word_at(misses[k]));
        caches_->long_words.prefetch_slot(hashes[k]);
        model_.texts.prefetch_slot(hashes[k]);
    }
    for (size_t k = 0; k < missed; ++k) caches_->long_words.prefetch_record(hashes[k]);

    const size_t room = ends[count - 1] - starts[0] + kSlack;
    int32_t* ids = out_.ids.spare(room);
    [[maybe_unused]] const int32_t* placed = ids;
    [[maybe_unused]] uint8_t* const numbers = Aligned ? numbers_.spare(room) : nullptr;
    for (size_t i = 0, k = 0;; ++i, ++k) {
        for (const size_t miss = misses[k]; i < miss; ++i) {
            if constexpr (Aligned) std::memset(numbers + (ids - placed), static_cast<int>(i), WordCache::kMaxPieces);
            ids += probes[i].home->write(ids);
        }
        if (i == count) break;
        const auto [tokens, is_regular, is_firm] = split_word(probes[i], word_at(i), hashes[k], ids, false);
        if constexpr (Aligned) {
            if (is_regular) {
                std::memset(numbers + (ids - placed), static_cast<int>(i), tokens);
            } else {
                place(words, first, numbers, placed, static_cast<size_t>(ids - placed));
                placed = ids + tokens;
                place_irregular(words, first + i, ids);
            }
        }
        ids += tokens;
    }
    if constexpr (Aligned) place(words, first, numbers, placed, static_cast<size_t>(ids - placed));
    out_.ids.end_at(ids);
}

WordSplitter::Split WordSplitter::split_word(const WordCache::Probe& probe, std::string_view word, uint64_t hash,
                                             int32_t* ids, bool is_part) {
    if (const WordCache::Entry* known = caches_->short_words.find(probe)) return {known->write(ids)};
    const bool is_kept = word.size() <= LongWordCache::kMaxBytes;
    if (const LongWordCache::Record* known = is_kept ? caches_->long_words.find(word, hash) : nullptr) {
        return {known->write(ids), known->is_regular};
    }
    const std::optional<size_t> in_parts = model_.loose_parts && !is_part ? split_in_parts(word, ids) : std::nullopt;
    Split split{in_parts ? *in_parts : model_.split(word, hash, ids, space_)};
    // Only a word's first part starts with a space, and its sums are the word's own.
    split.is_firm = in_parts || !space_.was_close || word[0] == ' ';
    if (!is_kept && !out_.aligned) return split;
    size_t covered = 0;
    for (size_t i = 0; i < split.count; ++i) {
        const uint8_t size = model_.sizes[static_cast<size_t>(ids[i])];
        covered += size;
        split.is_regular &= size > 0;
    }
    split.is_regular &= covered == word.size();
    if (!is_kept || !split.is_firm) return split;
    const bool is_short =
        split.is_regular && word.size() <= WordCache::kMaxBytes && split.count <= WordCache::kMaxPieces;
    if (is_short && caches_->short_words.add(probe, word.size(), ids, split.count)) return split;
    refusals_ += !caches_->long_words.add(word, hash, ids, split.count, split.is_regular);
    return split;
}

// A word that is new is often made of known ones and punctuation, above all in source code.
std::optional<size_t> WordSplitter::split_in_parts(std::string_view word, int32_t* ids) {
    constexpr size_t kRoom = WordModel::kMostForLooseParts + kSlack;
    if (word.size() > WordModel::kMostForLooseParts || word.find(' ', 1) != word.npos) return std::nullopt;
    uint32_t starts[kRoom], ends[kRoom];
    const size_t parts = kernels_.find_spaced_words(*model_.loose_parts, bytes_of(word),
                                                    static_cast<uint32_t>(word.size()), starts, ends);
    if (parts == 1) return std::nullopt;
    WordCache::Probe probes[kRoom];
    for (size_t i = 0; i < parts; ++i)
        probes[i] = probe_for(caches_->short_words.entries(), bytes_of(word), starts[i], ends[i]);
    size_t count = 0;
    for (size_t i = 0; i < parts; ++i) {
        const std::string_view part = word.substr(starts[i], ends[i] - starts[i]);
        const Split split = probes[i].hits() ? Split{probes[i].home->write(ids + count)}
                                             : split_word(probes[i], part, hash_of(part), ids + count, true);
        if (!split.is_firm) return std::nullopt;
        count += split.count;
    }
    return count;
}

void WordSplitter::place_irregular(const Words& words, size_t index, int32_t* ids) {
    const std::string_view word = view_of(words.bytes + words.starts[index], words.ends[index] - words.starts[index]);
    Extent* const extents = extents_.spare(word.size());
    const uint32_t* const origins = words.origins + words.starts[index];
    const int32_t number = out_.words + static_cast<int32_t>(words.are_one ? 0 : index);
    const size_t count = model_.measure(word, ids, extents, space_);
    for (size_t i = 0; i < count; ++i) {
        const auto [first, last] = extents[i];
        const int32_t surface =
            ids[i] != model_.shows_text
                ? kNoSurface
                : out_.add_surface(replaced(word.substr(first, last + 1 - first), " ", kSpaceSignBytes));
        out_.places.push({origins[first], source_end(words.source, origins[last]), number, surface});
    }
}

// A token starts where the one before it ended, or where its word does if that is later. This takes no branch.
void WordSplitter::place(const Words& words, size_t first_word, const uint8_t* numbers, const int32_t* ids,
                         size_t count) {
    const Text source = words.source;
    const uint32_t *const starts = words.starts + first_word, *const origins = words.origins;
    const uint8_t* const sizes = model_.sizes.data();
    const int32_t step = !words.are_one, base = out_.words + step * static_cast<int32_t>(first_word);
    Place* const places = out_.places.spare(count);
    uint32_t end = 0;
    for (size_t i = 0; i < count; ++i) {
        const uint32_t start = std::max(end, starts[numbers[i]]);
        end = start + sizes[ids[i]];
        places[i] = {origins[start], source_end(source, origins[end - 1]), base + step * numbers[i], kNoSurface};
    }
    out_.places.end_at(places + count);
}

}  // namespace tokembed
