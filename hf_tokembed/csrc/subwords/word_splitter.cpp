#include "subwords/word_splitter.hpp"

namespace tokembed {

WordSplitter::~WordSplitter() {
    if (refusals_) caches_->short_words.count_refusals(refusals_);
}

void WordSplitter::add(const Words& words) {
    if (words.count == 0) return;
    if (starts_.size() + words.count > WordGroup::kMost) flush();
    const auto base = static_cast<uint32_t>(bytes_.size());
    const size_t size = words.ends[words.count - 1];
    bytes_.spare(size + kSlack);
    bytes_.append(words.bytes, size);
    if (out_.aligned) origins_.append(words.origins, size);
    const auto shift = [base](uint32_t at) { return base + at; };
    starts_.end_at(std::transform(words.starts, words.starts + words.count, starts_.spare(words.count), shift));
    ends_.end_at(std::transform(words.ends, words.ends + words.count, ends_.spare(words.count), shift));
    held_.push({Held::Kind::words, static_cast<uint32_t>(starts_.size()), words.kind, {}});
}

void WordSplitter::add(const Cut& cut) {
    if (held_.size() == 0) return out_.push(cut);
    held_.push({Held::Kind::cut, static_cast<uint32_t>(starts_.size()), {}, cut});
    if (held_.size() >= WordGroup::kMost) flush();
}

void WordSplitter::end_word() {
    if (held_.size() == 0) return void(++out_.words);
    held_.push({Held::Kind::word_end, static_cast<uint32_t>(starts_.size()), {}, {}});
}

void WordSplitter::flush() {
    const size_t total = starts_.size();
    if (total == 0) return;
    std::memset(bytes_.spare(kSlack), 0, kSlack);
    next_held_ = stretch_ = summed_ = 0;
    sum_ = 0;
    for (size_t first = 0; first < total; first += WordGroup::kMost) {
        if (!caches_ || caches_->is_spent()) caches_ = current_.get();
        const size_t count = std::min(WordGroup::kMost, total - first);
        split_group(first, count);
        if (refusals_ >= 16) caches_->short_words.count_refusals(std::exchange(refusals_, 0));
        space_.pulse.beat(count);
    }
    held_.resize(0);
    bytes_.resize(0);
    for (Buffer<uint32_t>* numbers : {&origins_, &starts_, &ends_}) numbers->resize(0);
}

void WordSplitter::split_group(size_t first, size_t count) {
    WordGroup group(caches_->short_words, bytes_.data(), &starts_[first], &ends_[first], count, given_);
    Miss* const misses = misses_.spare(group.missed());
    if (group.missed() > 0) find_splits(first, group, misses);
    loners_.resize(0);
    for (size_t k = 0; k < group.missed(); ++k) {
        const Split& split = misses[k].split;
        const bool fits = split.is_firm && (split.is_regular || !out_.aligned) && split.count <= WordGroup::kMostTokens;
        group.give(k, split.ids, fits ? split.count : 0);
        if (!fits) loners_.push(static_cast<uint16_t>(k));
    }
    group.count_tokens();

    int32_t* const numbers = numbers_.spare(out_.aligned ? count : 0);
    for (size_t from = 0, k = 0; from < count; take_until(first + from)) {
        const size_t end = std::min(count, held_[next_held_].end - first);
        if (out_.aligned) number_words(first + from, first + end, numbers + from);
        for (; from < end; ++k) {
            const size_t to = k < loners_.size() ? std::min(end, group.miss(loners_[k])) : end;
            group.write(from, to, out_.ids);
            if (out_.aligned) {
                group.place(from, to, &out_.ids[out_.places.size()], model_.sizes.data(), origins_.data(), numbers,
                            marks_, out_.places);
            }
            if ((from = to) == end) break;
            add_alone(first + to, misses[loners_[k]].split, out_.aligned ? numbers[to] : 0);
            ++from;
        }
    }
}

// Moves on past all that is held before this word.
void WordSplitter::take_until(size_t word) {
    for (; next_held_ < held_.size() && held_[next_held_].end <= word; ++next_held_) {
        const Held& held = held_[next_held_];
        if (held.kind == Held::Kind::cut) out_.push(held.cut);
        out_.words += held.kind == Held::Kind::word_end;
        stretch_ = summed_ = word;
        sum_ = 0;
    }
}

// These words are rare, so all that they need is far away. Each step is taken for all of them, so that they wait
// together.
void WordSplitter::find_splits(size_t first, const WordGroup& group, Miss* misses) {
    const size_t count = group.missed();
    const LongWordCache& long_words = caches_->long_words;
    for (size_t k = 0; k < count; ++k) {
        misses[k].hash = hash_of(word(first + group.miss(k)));
        long_words.prefetch_slot(misses[k].hash);
        model_.texts.prefetch_slot(misses[k].hash);
    }
    for (size_t k = 0; k < count; ++k) long_words.prefetch_record(misses[k].hash);

    Wait* const waits = waits_.spare(count);
    NewWord* const fresh = new_words_.spare(count);
    size_t waiting = 0, found = 0;
    size_t room = 0;
    for (size_t k = 0; k < count; ++k) {
        const std::string_view text = word(first + group.miss(k));
        if (!long_words.find(text, misses[k].hash, misses[k].split)) {
            uint16_t& same = latest_[misses[k].hash >> 56];
            if (same >= found || fresh[same].hash != misses[k].hash || fresh[same].text != text) {
                same = static_cast<uint16_t>(found);
                fresh[found].text = text;
                fresh[found++].hash = misses[k].hash;
                room += text.size();
            }
            waits[waiting++] = {static_cast<uint16_t>(k), same};
        }
    }
    if (found == 0) return;
    int32_t* const ids = new_ids_.spare(room + kSlack);
    model_.split(fresh, found, ids, space_);
    for (size_t i = 0, done = 0; i < waiting; ++i) {
        const auto [k, word] = waits[i];
        const NewWord& own = fresh[word];
        // Only a word's first part starts with a space, and its sums are the word's own.
        misses[k].split = {ids + own.place, own.count, own.is_regular, own.is_firm || own.text[0] == ' '};
        if (word == done) remember(own, misses[k].split), ++done;
    }
}

void WordSplitter::remember(const NewWord& word, const Split& split) {
    const size_t size = word.text.size();
    if (size > LongWordCache::kMaxBytes) return;
    WordCache& short_words = caches_->short_words;
    const bool is_short =
        split.is_regular && split.is_firm && size <= WordCache::kMaxBytes && split.count <= WordCache::kMaxPieces;
    const auto* const ids = static_cast<const int32_t*>(split.ids);
    if (is_short && short_words.add(short_words.probe(bytes_of(word.text), size), size, ids, split.count)) return;
    refusals_ += !caches_->long_words.add(word.text, word.hash, split);
}

void WordSplitter::number_words(size_t from, size_t to, int32_t* numbers) {
    const Words::Kind kind = held_[next_held_].words;
    if (kind == Words::Kind::one_word) return void(std::fill_n(numbers, to - from, out_.words));
    int32_t next = out_.words;
    if (kind == Words::Kind::words) {
        for (size_t i = from; i < to; ++i) *numbers++ = next++;
    } else {
        const uint8_t* const bytes = bytes_.data();
        next += from == stretch_ && bytes[starts_[from]] != ' ';
        for (const uint32_t *start = &starts_[from], *const end = start + (to - from); start != end; ++start) {
            next += bytes[*start] == ' ';
            *numbers++ = next - 1;
        }
    }
    out_.words = next;
}

// A part that is not firm is split together with the parts of its word before it, back to the last that was split so.
void WordSplitter::add_alone(size_t index, const Split& split, int32_t number) {
    if (split.is_firm && !out_.aligned) return out_.ids.append(static_cast<const int32_t*>(split.ids), split.count);
    size_t from = index;
    while (!split.is_firm && from > summed_ && word(from)[0] != ' ') --from;
    double sum = split.is_firm || word(from)[0] == ' ' ? 0 : sum_;
    const uint32_t lead = starts_[index] - starts_[from];
    const std::string_view text(word(from).data(), lead + word(index).size());
    int32_t* const ids = measured_ids_.spare(text.size() + kSlack);
    Extent* const extents = extents_.spare(text.size());
    const size_t count = model_.measure(text, ids, extents, sum, space_);
    if (!split.is_firm) summed_ = index + 1, sum_ = sum;
    for (size_t i = 0; i < count; ++i) {
        const auto [first, last] = extents[i];
        if (first < lead) continue;
        out_.ids.push(ids[i]);
        if (!out_.aligned) continue;
        const int32_t surface =
            ids[i] != model_.shows_text
                ? kNoSurface
                : out_.add_surface(replaced(text.substr(first, last + 1 - first), " ", kSpaceSignBytes));
        out_.places.push({origins_[starts_[from] + first], origins_[starts_[from] + last] + 1, number, surface});
    }
}

}  // namespace tokembed
