#include "subwords/word_splitter.hpp"

namespace tokembed {
namespace {

// An added token waits among the words as this byte, which no text holds, and its id.
constexpr uint8_t kHeldToken = 0xFE;
constexpr size_t kMostHeld = 64;

uint32_t source_end(const Text& text, uint32_t last) {
    if (text.encoding != Encoding::utf8 || text.units<Encoding::utf8>()[last] < 0x80) return last + 1;
    return last + text.at(last).width;
}

}  // namespace

WordSplitter::~WordSplitter() {
    if (refusals_) caches_->short_words.count_refusals(refusals_);
}

void WordSplitter::add(const Words& words, bool is_last) {
    // Unigram's parts look back through their word, which must end where its stretch does.
    if (out_.aligned || model_.loosely_apart || words.count > kMostHeld || (is_last && held_starts_.size() == 0)) {
        flush();
        return split(words);
    }
    hold(words.bytes, words.starts, words.ends, words.count);
}

void WordSplitter::add(const Cut& cut) {
    if (cut.kind != Cut::Kind::word || held_starts_.size() == 0) {
        flush();
        return out_.push(cut);
    }
    uint8_t bytes[1 + sizeof cut.id] = {kHeldToken};
    std::memcpy(bytes + 1, &cut.id, sizeof cut.id);
    const uint32_t start = 0, end = sizeof bytes;
    hold(bytes, &start, &end, 1);
}

void WordSplitter::hold(const uint8_t* bytes, const uint32_t* starts, const uint32_t* ends, size_t count) {
    if (count == 0) return;
    const auto base = static_cast<uint32_t>(held_bytes_.size());
    held_bytes_.append(bytes, ends[count - 1]);
    for (size_t i = 0; i < count; ++i) {
        held_starts_.push(base + starts[i]);
        held_ends_.push(base + ends[i]);
    }
    if (held_starts_.size() >= kGroup - kMostHeld) flush();
}

void WordSplitter::flush() {
    const size_t count = held_starts_.size();
    if (count == 0) return;
    std::memset(held_bytes_.spare(kSlack), 0, kSlack);
    held_bytes_.resize(0);
    held_starts_.resize(0);
    held_ends_.resize(0);
    split({Text{}, held_bytes_.data(), nullptr, held_starts_.data(), held_ends_.data(), count, Words::Kind::words});
}

void WordSplitter::split(const Words& words) {
    summed_ = 0;
    sum_ = 0;
    const size_t most = out_.aligned ? kAlignedGroup : kGroup;
    for (size_t first = 0; first < words.count; first += most) {
        if (!caches_ || caches_->is_spent()) caches_ = current_.get();
        const size_t count = std::min(most, words.count - first);
        out_.aligned ? split_group<true>(words, first, count) : split_group<false>(words, first, count);
        if (refusals_ >= 16) caches_->short_words.count_refusals(std::exchange(refusals_, 0));
        space_.pulse.beat(count);
    }
}

template <bool Aligned>
void WordSplitter::split_group(const Words& words, size_t first, size_t count) {
    const uint8_t* const bytes = words.bytes;
    const uint32_t *const starts = words.starts + first, *const ends = words.ends + first;
    WordCache::Entry* const entries = caches_->short_words.entries();
    WordCache::Probe probes[kGroup];
    for (size_t i = 0; i < count; ++i) {
        const WordCache::Key key = WordCache::key(bytes + starts[i], ends[i] - starts[i]);
        probes[i] = {key, entries + WordCache::home(key)};
        prefetch(probes[i].home);
    }
    uint16_t misses[kGroup + 1];
    size_t missed = 0;
    for (size_t i = 0; i < count; ++i) {
        misses[missed] = static_cast<uint16_t>(i);
        missed += probes[i].home->lacks(probes[i].key);
    }
    const size_t strays = std::exchange(missed, 0);
    for (size_t k = 0; k < strays; ++k) {
        WordCache::Probe& probe = probes[misses[missed] = misses[k]];
        missed += caches_->short_words.misses_again(probe);
    }
    misses[missed] = static_cast<uint16_t>(count);
    Split splits[kGroup];
    if (missed > 0) find_splits(words, first, probes, misses, missed, splits);

    const size_t room = ends[count - 1] - starts[0] + kSlack;
    int32_t* ids = out_.ids.spare(room);
    [[maybe_unused]] const int32_t* placed = ids;
    [[maybe_unused]] uint8_t* const owners = Aligned ? owners_.spare(room) : nullptr;
    [[maybe_unused]] int32_t numbers[kAlignedGroup];
    if constexpr (Aligned) number_words(words, first, count, numbers);
    for (size_t i = 0, k = 0;; ++i, ++k) {
        for (const size_t miss = misses[k]; i < miss; ++i) {
            if constexpr (Aligned) std::memset(owners + (ids - placed), static_cast<int>(i), WordCache::kMaxPieces);
            ids += probes[i].home->write(ids);
        }
        if (i == count) break;
        if (splits[k].is_firm && (splits[k].is_regular || !Aligned)) {
            if constexpr (Aligned) std::memset(owners + (ids - placed), static_cast<int>(i), splits[k].count);
            splits[k].write(ids);
            ids += splits[k].count;
            continue;
        }
        const size_t tokens = measure(words, first + i, splits[k].is_firm, ids);
        if constexpr (Aligned) {
            place(words, first, numbers, placed, static_cast<size_t>(ids - placed));
            place_measured(words, first + i, numbers[i], ids, tokens);
            placed = ids + tokens;
        }
        ids += tokens;
    }
    if constexpr (Aligned) place(words, first, numbers, placed, static_cast<size_t>(ids - placed));
    out_.ids.end_at(ids);
}

// These words are rare, so all that they need is far away. Each step is taken for all of them, so that they wait
// together.
void WordSplitter::find_splits(const Words& words, size_t first, const WordCache::Probe* probes, const uint16_t* misses,
                               size_t count, Split* splits) {
    const LongWordCache& long_words = caches_->long_words;
    uint64_t hashes[kGroup];
    for (size_t k = 0; k < count; ++k) {
        hashes[k] = hash_of(words[first + misses[k]]);
        long_words.prefetch_slot(hashes[k]);
        model_.texts.prefetch_slot(hashes[k]);
    }
    for (size_t k = 0; k < count; ++k) long_words.prefetch_record(hashes[k]);

    struct Wait {
        uint16_t miss, word;
    };
    Wait waits[kGroup];
    NewWord* const fresh = new_words_.spare(count);
    size_t waiting = 0, found = 0;
    uint32_t room = 0;
    for (size_t k = 0; k < count; ++k) {
        const std::string_view word = words[first + misses[k]];
        if (bytes_of(word)[0] == kHeldToken) {
            splits[k] = {word.data() + 1, 1, true, true};
        } else if (const std::optional<Split> known = long_words.find(word, hashes[k])) {
            splits[k] = *known;
        } else {
            uint16_t& same = latest_[hashes[k] >> 56];
            if (same >= found || fresh[same].hash != hashes[k] || fresh[same].text != word) {
                same = static_cast<uint16_t>(found);
                fresh[found++] = {word, hashes[k], room, 0, true};
                room += static_cast<uint32_t>(word.size());
            }
            waits[waiting++] = {static_cast<uint16_t>(k), same};
        }
    }
    if (found == 0) return;
    int32_t* const ids = new_ids_.spare(room + kSlack);
    model_.split(fresh, found, ids, space_);
    uint16_t firsts[kGroup];  // for each new word, its first miss
    for (size_t i = 0, done = 0; i < waiting; ++i) {
        const auto [k, word] = waits[i];
        if (word == done) firsts[done++] = k;
        splits[k] = firsts[word] == k ? remember(fresh[word], ids + fresh[word].place, probes[misses[k]])
                                      : splits[firsts[word]];
    }
}

Split WordSplitter::remember(const NewWord& word, const int32_t* ids, const WordCache::Probe& probe) {
    const size_t size = word.text.size();
    // Only a word's first part starts with a space, and its sums are the word's own.
    Split split{ids, word.count, true, word.is_firm || word.text[0] == ' '};
    const bool is_kept = size <= LongWordCache::kMaxBytes;
    if (!is_kept && !out_.aligned) return split;
    size_t covered = 0;
    for (size_t i = 0; i < split.count; ++i) {
        const uint8_t bytes = model_.sizes[static_cast<size_t>(ids[i])];
        covered += bytes;
        split.is_regular &= bytes > 0;
    }
    split.is_regular &= covered == size;
    const bool is_short =
        split.is_regular && split.is_firm && size <= WordCache::kMaxBytes && split.count <= WordCache::kMaxPieces;
    if (!is_kept || (is_short && caches_->short_words.add(probe, size, ids, split.count))) return split;
    refusals_ += !caches_->long_words.add(word.text, word.hash, split);
    return split;
}

// Writes a word's ids, and leaves their extents in `extents_`. A part that is not firm is split together with the parts
// of its word before it, back to the last that was split so.
size_t WordSplitter::measure(const Words& words, size_t index, bool is_firm, int32_t* ids) {
    size_t from = index;
    while (!is_firm && from > summed_ && words[from][0] != ' ') --from;
    double sum = is_firm || words[from][0] == ' ' ? 0 : sum_;
    const uint32_t lead = words.starts[index] - words.starts[from];
    const std::string_view text(words[from].data(), lead + words[index].size());
    int32_t* const all = measured_ids_.spare(text.size() + kSlack);
    Extent* const extents = extents_.spare(text.size());
    const size_t total = model_.measure(text, all, extents, sum, space_);
    if (!is_firm) summed_ = index + 1, sum_ = sum;
    size_t count = 0;
    for (size_t i = 0; i < total; ++i) {
        if (extents[i].first < lead) continue;
        ids[count] = all[i];
        extents[count++] = {extents[i].first - lead, extents[i].last - lead};
    }
    return count;
}

void WordSplitter::number_words(const Words& words, size_t first, size_t count, int32_t* numbers) {
    if (words.kind == Words::Kind::one_word) return void(std::fill_n(numbers, count, out_.words));
    int32_t next = out_.words;
    if (words.kind == Words::Kind::words) {
        for (size_t i = 0; i < count; ++i) numbers[i] = next++;
    } else {
        for (size_t i = 0; i < count; ++i) {
            next += (words[first + i][0] == ' ') | (first + i == 0);
            numbers[i] = next - 1;
        }
    }
    out_.words = next;
}

void WordSplitter::place_measured(const Words& words, size_t index, int32_t number, const int32_t* ids, size_t count) {
    const uint32_t* const origins = words.origins + words.starts[index];
    for (size_t i = 0; i < count; ++i) {
        const auto [first, last] = extents_[i];
        const int32_t surface =
            ids[i] != model_.shows_text
                ? kNoSurface
                : out_.add_surface(replaced(words[index].substr(first, last + 1 - first), " ", kSpaceSignBytes));
        out_.places.push({origins[first], source_end(words.source, origins[last]), number, surface});
    }
}

// A token starts where the one before it ended, or where its word does if that is later. This takes no branch.
void WordSplitter::place(const Words& words, size_t first, const int32_t* numbers, const int32_t* ids, size_t count) {
    const Text source = words.source;
    const uint32_t *const starts = words.starts + first, *const origins = words.origins;
    const uint8_t *const sizes = model_.sizes.data(), *const owners = owners_.data();
    Place* const places = out_.places.spare(count);
    uint32_t end = 0;
    for (size_t i = 0; i < count; ++i) {
        const uint32_t start = std::max(end, starts[owners[i]]);
        end = start + sizes[ids[i]];
        places[i] = {origins[start], source_end(source, origins[end - 1]), numbers[owners[i]], kNoSurface};
    }
    out_.places.end_at(places + count);
}

}  // namespace tokembed
