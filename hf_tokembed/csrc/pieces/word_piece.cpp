// WordPiece: normalise into a buffer, match the normalised added tokens there, find words, look up their pieces.
#include "errors.hpp"
#include "pieces/pieces.hpp"
#include "pieces/splitter.hpp"
#include "pieces/word_cache.hpp"
#include "text/added_tokens.hpp"
#include "text/normal_form.hpp"
#include "text/normalizer.hpp"

namespace tokembed {
namespace {

AddedTokens normalized_tokens(const EngineSpec& spec, const Normalizer& normalizer) {
    std::vector<AddedTokens::Pattern> patterns;
    for (const AddedToken& token : spec.added_tokens) {
        const std::string form = token.normalized ? normalizer.normal_form(token.content) : "";
        if (form.empty()) continue;
        const NormalText text{reinterpret_cast<const uint8_t*>(form.data()), static_cast<uint32_t>(form.size())};
        patterns.push_back({token, {text.bytes, text.bytes + text.size}, all_spaces(code_points(text))});
    }
    return AddedTokens(std::move(patterns));
}

// What takes milliseconds to build, and does not depend on the added tokens.
struct Lexicon {
    Lexicon(const EngineSpec& spec, const Kernels& chosen)
        : kernels(chosen),
          normalizer(spec.word_piece->normalizer, kernels),
          pieces(spec.vocabulary, *spec.word_piece) {}

    const Kernels& kernels;
    Normalizer normalizer;
    Pieces pieces;
    mutable Current<WordCache> cache;
};

struct WordPieceModel final : Model {
    WordPieceModel(const EngineSpec& spec, std::shared_ptr<const Lexicon> shared)
        : lexicon(std::move(shared)), added(normalized_tokens(spec, lexicon->normalizer)) {
        for (const auto& pattern : added.patterns()) starts_added[pattern.labels[0]] = true;
    }

    std::unique_ptr<Model> with_added_tokens(const EngineSpec& spec) const override {
        return std::make_unique<WordPieceModel>(spec, lexicon);
    }
    std::unique_ptr<Splitter> splitter(Tokens& out, const Options& options, Pulse& pulse) const override;
    uint32_t units_per_token() const override { return 6; }
    bool splits_at_spaces() const override {
        return std::none_of(added.patterns().begin(), added.patterns().end(), [](const auto& pattern) {
            const auto is_space = [](uint32_t byte) {
                return byte != kFence && is_separator(static_cast<uint8_t>(byte));
            };
            // Normalising can make whitespace for `lstrip` to claim before any cut, as it does after a Chinese
            // character.
            return pattern.token.lstrip || pattern.token.rstrip ||
                   std::any_of(pattern.labels.begin(), pattern.labels.end(), is_space);
        });
    }

    std::shared_ptr<const Lexicon> lexicon;
    AddedTokens added;
    bool starts_added[256] = {};
};

class WordPieceSplitter final : public Splitter {
public:
    WordPieceSplitter(const WordPieceModel& model, Tokens& out, const Options& options, Pulse& pulse)
        : model_(model), lexicon_(*model.lexicon), out_(out), split_special_(options.split_special_tokens) {
        normal_.aligned = out.aligned;
        normal_.pulse = &pulse;
    }

    ~WordPieceSplitter() override {
        if (refusals_) cache_->count_refusals(refusals_);
    }

    void feed(const Text& text, uint32_t start, uint32_t end) override {
        lexicon_.normalizer.append(text, start, end, normal_);
    }

    // A placeholder lets many short stretches between tags share one pass for words.
    void cut(const Cut& cut) override {
        constexpr uint8_t kBytes[] = {kFence, kPlaceholder, kFence};
        const uint32_t origins[] = {cut.start, cut.start, cut.start};
        normal_.bytes.append(kBytes, 3);
        if (normal_.aligned) normal_.origins.append(origins, 3);
        cuts_.push(cut);
    }

    void flush(bool last) override {
        if (normal_.bytes.size() > kMaxOutputTokens) {
            throw InputError("the text has over 2 GiB without a break between words. Split it into several texts.");
        }
        std::memset(normal_.bytes.spare(kSlack), ' ', kSlack);
        const auto settled = last ? static_cast<uint32_t>(normal_.bytes.size()) : settled_end();
        if (model_.added.longest() > 0) match_added(settled);
        split_until(settled);
        if (last) return reset();

        constexpr uint32_t kContext = 6;  // the widest character, which a `single_word` token may look back at
        search_ = std::max(search_, settled);
        const uint32_t dropped = std::max(std::min(done_, search_), kContext) - kContext;
        normal_.bytes.drop_front(dropped);
        if (normal_.aligned) normal_.origins.drop_front(dropped);
        done_ -= dropped;
        search_ -= dropped;
        cuts_.drop_front(std::exchange(next_cut_, 0));
    }

    void reset() override {
        normal_.bytes.resize(0);
        normal_.origins.resize(0);
        cuts_.resize(0);
        done_ = search_ = next_cut_ = 0;
    }

    size_t backlog() const override { return normal_.bytes.size(); }

private:
    static constexpr size_t kGroup = 64;  // words whose cache lines are asked for together

    // A break between words, so far back that no added token that starts before it can need text yet to come.
    uint32_t settled_end() const {
        const uint8_t* bytes = normal_.bytes.data();
        size_t end = normal_.bytes.size();
        while (end > done_ && is_separator(bytes[end - 1])) --end;
        end -= std::min(end, model_.added.longest() + 1);
        while (end > done_ && !is_separator(bytes[end]) && !is_ascii_punctuation(bytes[end])) --end;
        while (end > done_ && is_separator(bytes[end - 1])) --end;
        return static_cast<uint32_t>(end);
    }

    void match_added(uint32_t settled) {
        const NormalText normal{normal_.bytes.data(), static_cast<uint32_t>(normal_.bytes.size())};
        while (search_ < settled) {
            AddedMatch found;
            if (model_.starts_added[normal.bytes[search_]]) {
                found = model_.added.match(normal, 0, done_, search_, normal.size, split_special_);
            }
            search_ = std::max(search_ + 1, found.resume);
            if (!found.token) continue;
            split_until(found.start);
            Cut cut{found.token->id, 0, 0, Cut::Kind::word, kNoSurface};
            if (out_.aligned) {
                const Place place = place_of(found.start, found.end);
                cut.start = place.start;
                cut.end = place.end;
                cut.link = out_.add_surface(to_utf8(normal, found.start, found.end));
            }
            out_.push(cut);
            done_ = found.end;
        }
    }

    Place place_of(uint32_t start, uint32_t end) const {
        return {normal_.origins[start], normal_.origins[end - 1] + 1, out_.words, kNoSurface};
    }

    void split_until(uint32_t end) {
        if (end <= done_) return;
        const size_t room = end - done_ + kSlack;  // there are no more words than bytes
        uint32_t *const starts = positions_.spare((out_.aligned ? 3 : 2) * room), *const ends = starts + room;
        const size_t words = lexicon_.kernels.find_words(normal_.bytes.data() + done_, end - done_, starts, ends);
        const uint8_t* const bytes = normal_.bytes.data() + done_;
        const auto is_lone = [&](size_t i) {
            return Pieces::is_lone_character(bytes + starts[i], ends[i] - starts[i]);
        };
        // Three words tell whether to look for runs of lone characters. A wrong guess costs only time.
        const bool is_chinese = words > 0 && is_lone(words / 4) + is_lone(words / 2) + is_lone(words * 3 / 4) > 1;
        for (size_t first = 0, count; first < words; first += count) {
            count = std::min(kGroup, words - first);
            if (is_chinese) {
                first += add_lone_characters(starts + first, ends + first, words - first);
                if (first == words) break;
                for (count = 1; count < std::min(kGroup, words - first) && !is_lone(first + count);) ++count;
            }
            if (!cache_ || cache_->is_spent()) cache_ = lexicon_.cache.get();
            out_.aligned ? split_words<true>(starts + first, ends + first, count, ends + room)
                         : split_words<false>(starts + first, ends + first, count, nullptr);
            if (refusals_ >= 16) cache_->count_refusals(std::exchange(refusals_, 0));  // a write that all threads share
        }
        done_ = end;
    }

    // Adds the words up to the first that is not a lone character, and returns how many those were.
    size_t add_lone_characters(const uint32_t* starts, const uint32_t* ends, size_t words) {
        const uint8_t* const bytes = normal_.bytes.data() + done_;
        int32_t* const ids = out_.ids.spare(words);
        const Pieces& pieces = lexicon_.pieces;
        size_t count = 0;
        for (; count < words && Pieces::is_lone_character(bytes + starts[count], ends[count] - starts[count]);
             ++count) {
            ids[count] = pieces.lone_id(bytes + starts[count]);
        }
        out_.ids.end_at(ids + count);
        if (!out_.aligned) return count;
        const uint32_t* const origins = normal_.origins.data() + done_;
        Place* places = out_.places.spare(count);
        int32_t word = out_.words;
        for (size_t i = 0; i < count; ++i)
            *places++ = {origins[starts[i]], origins[ends[i] - 1] + 1, word++, kNoSurface};
        out_.places.end_at(places);
        out_.words = word;
        return count;
    }

    template <bool Aligned>
    void split_words(const uint32_t* starts, const uint32_t* ends, size_t words, uint32_t* piece_ends) {
        const uint32_t base = done_;
        const uint8_t* const bytes = normal_.bytes.data() + base;
        const size_t room = ends[words - 1] - starts[0] + kSlack;  // there are no more pieces than bytes

        // Asking for every word's cache line first lets their misses overlap.
        WordCache::Entry* const entries = cache_->entries();
        WordCache::Probe probes[kGroup];
        for (size_t i = 0; i < words; ++i) {
            const WordCache::Key key = WordCache::key(bytes + starts[i], ends[i] - starts[i]);
            probes[i] = {key, entries + WordCache::home(key)};
            prefetch(probes[i].home);
        }

        int32_t* ids = out_.ids.spare(room);
        [[maybe_unused]] Place* places = Aligned ? out_.places.spare(room) : nullptr;
        [[maybe_unused]] const uint32_t* const origins = Aligned ? normal_.origins.data() + base : nullptr;
        for (size_t i = 0; i < words; ++i) {
            if constexpr (Aligned) {
                int32_t word = out_.words;
                for (; i < words && probes[i].hits() && probes[i].home->write(ids) == 1; ++i, ++ids) {
                    *places++ = {origins[starts[i]], origins[ends[i] - 1] + 1, word++, kNoSurface};
                }
                out_.words = word;
            } else {
                const WordCache::Probe *probe = probes + i, *const last = probes + words;
                for (; probe != last && probe->hits(); ++probe) ids += probe->home->write(ids);
                i = static_cast<size_t>(probe - probes);
            }
            if (i == words) break;
            if (bytes[starts[i]] == kPlaceholder) {
                out_.ids.end_at(ids);
                if constexpr (Aligned) out_.places.end_at(places);
                out_.push(cuts_[next_cut_++]);
                ids = out_.ids.data() + out_.size();
                if constexpr (Aligned) places = out_.places.data() + out_.size();
                continue;
            }
            const size_t count = split_word(probes[i], bytes + starts[i], ends[i] - starts[i], ids, piece_ends);
            ids += count;
            if constexpr (Aligned) {
                const uint32_t start = base + starts[i];
                for (size_t k = 0; k < count; ++k) {
                    *places++ = place_of(start + (k ? piece_ends[k - 1] : 0), start + piece_ends[k]);
                }
                ++out_.words;
            }
        }
        out_.ids.end_at(ids);
        if constexpr (Aligned) out_.places.end_at(places);
    }

    // As `Pieces::split`, through the cache.
    size_t split_word(const WordCache::Probe& probe, const uint8_t* word, uint32_t length, int32_t* ids,
                      uint32_t* ends) {
        if (const WordCache::Entry* known = cache_->find(probe)) {
            const size_t count = known->write(ids);
            if (ends) lexicon_.pieces.measure(ids, count, length, ends);
            return count;
        }
        const size_t count = lexicon_.pieces.split(word, length, ids, ends);
        refusals_ += !cache_->add(probe, length, ids, count);
        return count;
    }

    const WordPieceModel& model_;
    const Lexicon& lexicon_;
    Tokens& out_;
    bool split_special_;
    Normalized normal_;
    Buffer<uint32_t> positions_;
    std::shared_ptr<WordCache> cache_;
    size_t refusals_ = 0;
    Buffer<Cut> cuts_;  // one for each placeholder
    uint32_t next_cut_ = 0;
    uint32_t done_ = 0;    // bytes before it have given their tokens
    uint32_t search_ = 0;  // no added token starts before it
};

std::unique_ptr<Splitter> WordPieceModel::splitter(Tokens& out, const Options& options, Pulse& pulse) const {
    return std::make_unique<WordPieceSplitter>(*this, out, options, pulse);
}

}  // namespace

std::unique_ptr<Model> make_word_piece_model(const EngineSpec& spec, const Kernels& kernels) {
    return std::make_unique<WordPieceModel>(spec, std::make_shared<Lexicon>(spec, kernels));
}

}  // namespace tokembed
