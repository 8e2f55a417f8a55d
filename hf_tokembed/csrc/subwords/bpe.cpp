// BPE over bytes, as in GPT-2, and over characters, as in SentencePiece.
#include <array>
#include <map>
#include <numeric>
#include <unordered_map>

#include "subwords/merges.hpp"

namespace tokembed {
namespace {

constexpr uint32_t kNone = Merges::kNone;

// The small symbols are the atoms with those codes. Then come all tokens by their ids, and then the merges.
uint32_t symbol_of(int32_t id) { return id == Strings::kNone ? kNone : Merges::kSmall + static_cast<uint32_t>(id); }

// Closes the gaps that merging left, and returns how many symbols there are. It notes how many come before each place,
// and before the end. Both arrays need room for four more.
uint32_t close_up(uint32_t* symbols, uint32_t size, uint32_t* before) {
    uint32_t count = 0;
    for (uint32_t i = 0; i <= size; i += 4) {
        uint32_t four[4];
        std::memcpy(four, symbols + i, sizeof four);
        for (uint32_t k = 0; k < 4; ++k) {
            symbols[before[i + k] = count] = four[k];
            count += four[k] != kNone;
        }
    }
    return before[size];
}

// Normalised text is valid UTF-8, with room to read past its end.
Char read_valid(const uint8_t* bytes) {
    const uint32_t word = load<uint32_t>(bytes), lead = word & 0xFF;
    if (lead < 0x80) return {lead, 1};
    const uint32_t two = (word & 0x1F) << 6 | (word >> 8 & 0x3F), three = two << 6 | (word >> 16 & 0x3F);
    if (lead < 0xE0) return {two, 2};
    return lead < 0xF0 ? Char{three, 3} : Char{(three & 0x7FFF) << 6 | (word >> 24 & 0x3F), 4};
}

// What the two kinds share. An atom is what a word starts out as: a byte, or a character.
class Bpe : public WordModel {
public:
    void split(NewWord* words, size_t count, int32_t* ids, Workspace& space) const final {
        uint32_t* const symbols = reinterpret_cast<uint32_t*>(ids);
        std::for_each(words, words + count, [&](const NewWord& word) { texts.prefetch_bounds(word.hash); });
        std::for_each(words, words + count, [&](const NewWord& word) { texts.prefetch_text(word.hash); });
        space.runs.resize(0);
        uint32_t used = 0;
        for (NewWord* word = words; word != words + count; used += word++->count) {
            const bool may_be_token = ignore_merges_ || word->text.size() <= 32;
            symbols[word->place = used] = may_be_token ? symbol_of(texts.find(word->text, word->hash)) : kNone;
            word->count = 1;
            word->is_firm = true;
            word->is_regular = spells_out_ && word->text.size() <= 0xFF;
            const size_t runs = space.runs.size();
            if (symbols[used] != kNone || read_runs(*word, symbols, space.runs)) continue;
            word->is_regular = false;
            word->count = read_atoms(word->text, symbols + used, nullptr);
            space.runs.resize(runs);
            space.runs.push({used, word->count});
        }
        merges_.apply(symbols, space.runs.data(), space.runs.size(), space);
        // The gaps that merging left are closed for all words at once, since each loop's end is a mispredicted branch.
        uint32_t* const before = space.numbers.spare(used + 4);
        const uint32_t total = close_up(symbols, used, before);
        const auto tokens = static_cast<uint32_t>(texts.size());
        for (uint32_t i = 0; i < total; ++i) {
            // A token's own symbol needs no trip to memory.
            const uint32_t symbol = symbols[i], id = symbol - Merges::kSmall, is_own = 0u - (id < tokens);
            ids[i] = static_cast<int32_t>((id & is_own) | (static_cast<uint32_t>(ids_[symbol & ~is_own]) & ~is_own));
        }
        for (NewWord* word = words; word != words + count; ++word) {
            word->count = before[word->place + word->count] - before[word->place];
            word->place = before[word->place];
            word->is_regular = word->is_regular || adds_up(*word, ids);
        }
    }

    size_t measure(std::string_view word, int32_t* ids, Extent* extents, double&, Workspace& space) const final {
        if (const int32_t id = ignore_merges_ ? texts.find(word) : Strings::kNone; id != Strings::kNone) {
            *ids = id;
            *extents = {0, static_cast<uint32_t>(word.size() - 1)};
            return 1;
        }
        uint32_t *const symbols = space.numbers.spare(2 * (word.size() + 1)), *const widths = symbols + word.size() + 1;
        const Run run{0, read_atoms(word, symbols, widths)};
        merges_.apply(symbols, &run, 1, space);
        // The reference lays the tokens end to end in its own spelling, so one that it drops shifts the later ones.
        uint32_t at = 0;
        uint64_t passed = 0, laid = 0;
        const auto byte_at = [&](uint64_t position) {
            while (passed + spelled_size(bytes_of(word)[at], spelling_) <= position) {
                passed += spelled_size(bytes_of(word)[at++], spelling_);
            }
            return at;
        };
        size_t count = 0;
        for (uint32_t i = 0; i < run.size; ++count) {
            ids[count] = ids_[symbols[i]];
            extents[count].first = byte_at(laid);
            do laid += widths[i++];
            while (i < run.size && symbols[i] == kNone);
            extents[count].last = byte_at(laid - 1);
        }
        return count;
    }

protected:
    Bpe(const Vocabulary& vocabulary, Spelling spelling)
        : WordModel(spell_all(vocabulary.tokens, spelling)),
          spelling_(spelling),
          unknown_(symbol_of(vocabulary.unknown_id)),
          fuse_unknown_(vocabulary.fuse_unknown),
          ignore_merges_(vocabulary.ignore_merges),
          spells_out_(spelling == Spelling::bytes && unknown_ == kNone),
          merges_(std::min(vocabulary.merges.size(), texts.size())),
          ids_(Merges::kSmall + texts.size() + vocabulary.merges.size()),
          atoms_(Merges::kSmall, kNone) {
        std::iota(ids_.begin() + Merges::kSmall, ids_.end(), 0);
        for (size_t id = 0; id < texts.size(); ++id) {
            const std::string_view text = texts[id];
            const uint32_t symbol = symbol_of(static_cast<int32_t>(id));
            sizes.push_back(static_cast<uint8_t>(text.size() > 0xFF || symbol == unknown_ ? 0 : text.size()));
            if (text.empty() || atom_at(text, 0).width != text.size()) continue;
            const char32_t code = atom_at(text, 0).code;
            if (code >= atoms_.size()) atoms_.resize(code + 1, kNone);
            atoms_[code] = code < Merges::kSmall ? code : symbol;
            ids_[atoms_[code]] = static_cast<int32_t>(id);
        }
        for (size_t byte = 0; byte < 256; ++byte) {
            const bool falls_back = vocabulary.byte_fallback && spelling == Spelling::space_sign;
            fallbacks_[byte] = falls_back ? symbol_of(vocabulary.byte_token(static_cast<uint8_t>(byte))) : kNone;
            if (fallbacks_[byte] != kNone) sizes[fallbacks_[byte] - Merges::kSmall] = fallbacks_[byte] != unknown_;
        }
        keep_useful_merges(vocabulary.merges);
    }

    // Writes the symbols that `word` starts out with, their count and their runs. False if it has an unknown atom.
    virtual bool read_runs(NewWord& word, uint32_t* symbols, Buffer<Run>& runs) const = 0;

    Char atom_at(std::string_view text, size_t at) const {
        return spelling_ == Spelling::bytes ? Char{bytes_of(text)[at], 1}
                                            : read_utf8(bytes_of(text) + at, text.size() - at);
    }
    uint32_t atom(char32_t code) const { return code < atoms_.size() ? atoms_[code] : kNone; }

    // The reference's way, with each symbol's size in its spelling. Unknowns wait for the next atom that is known.
    uint32_t read_atoms(std::string_view word, uint32_t* symbols, uint32_t* widths) const {
        uint32_t count = 0, waiting = 0;
        const auto add = [&](uint32_t symbol, uint32_t width) {
            symbols[count] = symbol;
            if (widths) widths[count] = width;
            count += width > 0;
        };
        for (size_t at = 0; at < word.size();) {
            const Char c = atom_at(word, at);
            const uint8_t *const first = bytes_of(word) + at, *const last = first + c.width;
            const uint32_t width = c.width - 1 + spelled_size(*first, spelling_);
            at += c.width;
            if (atom(c.code) != kNone) {
                add(unknown_, std::exchange(waiting, 0));
                add(atom(c.code), width);
            } else if (std::all_of(first, last, [&](uint8_t byte) { return fallbacks_[byte] != kNone; })) {
                for (const uint8_t* byte = first; byte != last; ++byte) add(fallbacks_[*byte], 1);
            } else if (unknown_ != kNone) {
                if (!fuse_unknown_) add(unknown_, std::exchange(waiting, 0));
                waiting += width;
            }
        }
        add(unknown_, waiting);
        return count;
    }

    struct Rule {
        uint32_t left, right, merged;
    };

    const Spelling spelling_;
    const uint32_t unknown_;
    const bool fuse_unknown_, ignore_merges_;
    const bool spells_out_;  // every token stands for just its own bytes
    Merges merges_;
    std::vector<int32_t> ids_;     // by symbol
    std::vector<uint32_t> atoms_;  // by byte or code point
    std::array<uint32_t, 256> fallbacks_;
    std::vector<Rule> rules_;  // those in `merges_`, until the constructors are done

private:
    // Wherever a token is made, the merges within it are those of its own text. So only the last of these can ever
    // make it, and the rest, over half of Llama 3's, can go. Short tokens come first, as the long are made of them.
    void keep_useful_merges(const std::vector<Merge>& listed) {
        const uint32_t first_merged = symbol_of(static_cast<int32_t>(texts.size()));
        std::vector<uint32_t> latest(texts.size(), kNone), earlier(listed.size());
        for (uint32_t rank = 0; rank < listed.size(); ++rank) {
            ids_[first_merged + rank] = listed[rank].result;
            earlier[rank] = std::exchange(latest[static_cast<size_t>(listed[rank].result)], rank);
        }
        // Most byte-level vocabularies number their tokens in the order of the merges, which then need no symbols.
        const bool ids_are_ranks = std::is_sorted(listed.begin(), listed.end(),
                                                  [](const Merge& a, const Merge& b) { return a.result < b.result; });
        std::map<size_t, std::vector<uint32_t>> by_size;
        for (uint32_t id = 0; id < texts.size(); ++id) {
            if (latest[id] != kNone) by_size[texts[id].size()].push_back(id);
        }

        const std::atomic<bool> never{false};
        Pulse pulse(nullptr, never);
        Workspace space{pulse};
        std::vector<bool> is_made(texts.size());
        for (const auto& [size, ids] : by_size) {
            uint32_t *const symbols = space.numbers.spare(size * ids.size()), used = 0;
            Run* const runs = space.runs.spare(ids.size());
            for (size_t i = 0; i < ids.size(); ++i) {
                const uint32_t start = used;
                bool is_known = true;
                for (size_t at = 0; at < size;) {
                    const Char c = atom_at(texts[ids[i]], at);
                    is_known &= (symbols[used++] = atom(c.code)) != kNone;
                    at += c.width;
                }
                runs[i] = {start, is_known ? used - start : 0};
            }
            merges_.apply(symbols, runs, ids.size(), space);
            for (size_t i = 0; i < ids.size(); ++i) {
                uint32_t* const halves = symbols + runs[i].start;
                if (std::remove(halves, halves + runs[i].size, kNone) != halves + 2) continue;
                uint32_t rank = latest[ids[i]];  // of a pair that is listed twice, the later counts
                while (rank != kNone && listed[rank].left != ids_[halves[0]]) rank = earlier[rank];
                if (rank == kNone) continue;
                const uint32_t merged = ids_are_ranks ? symbol_of(listed[rank].result) : first_merged + rank;
                rules_.push_back({halves[0], halves[1], merged});
                merges_.add(halves[0], halves[1], merged);
                is_made[ids[i]] = true;
            }
        }
        // A word that is found among these needs no merging.
        texts.index([&](size_t id) { return !texts[id].empty() && (ignore_merges_ || is_made[id]); });
    }
};

class ByteBpe final : public Bpe {
public:
    explicit ByteBpe(const Vocabulary& vocabulary) : Bpe(vocabulary, Spelling::bytes), characters_(0x10000) {
        std::sort(rules_.begin(), rules_.end(), [](const Rule& a, const Rule& b) { return a.merged < b.merged; });
        Rivals lefts, rights;
        for (const Rule& rule : rules_) {
            const std::string_view left = text_of(rule.left), right = text_of(rule.right);
            if (is_continuation(bytes_of(right)[0])) continue;
            if (right.size() <= 3) lefts.add(rule.right, rule.merged, kNeighbourBits[bytes_of(left)[left.size() - 1]]);
            if (left.size() <= 3) rights.add(rule.left, rule.merged, kNeighbourBits[bytes_of(right)[0]]);
        }
        for (char32_t code = 0x80; code < characters_.size(); ++code)
            characters_[code] = merge_alone(code, lefts, rights);
        rules_ = {};
    }

private:
    bool read_runs(NewWord& whole, uint32_t* symbols, Buffer<Run>& runs) const override {
        const std::string_view word = whole.text;
        const uint8_t* const bytes = bytes_of(word);
        uint32_t count = whole.place;
        for (size_t at = 0; at < word.size();) {
            const Char c = read_valid(bytes + at);
            const size_t end = at + c.width;
            if (c.width == 2 || c.width == 3) {
                const Character& known = characters_[c.code];
                const uint32_t rivals = (at > 0 ? known.before & kNeighbourBits[bytes[at - 1]] : 0) |
                                        (end < word.size() ? known.after & kNeighbourBits[bytes[end]] : 0);
                if (known.symbols[0] != kNone && !rivals) {
                    std::memcpy(symbols + count, known.symbols, sizeof known.symbols);
                    count += 1 + (known.symbols[1] != kNone);
                    at = end;
                }
            }
            for (; at < end; ++at) {
                if ((symbols[count++] = atoms_[bytes[at]]) == kNone) return false;
            }
        }
        runs.push({whole.place, whole.count = count - whole.place});
        return true;
    }

    // What a character's bytes merge into. A word may start out with that, unless a neighbour could merge with one of
    // its parts before it is complete. The two sets hold the bits of the bytes with which such neighbours touch it.
    struct Character {
        uint32_t symbols[2] = {kNone, kNone};
        uint32_t before = 0, after = 0;
    };

    // For each symbol, the neighbours that can take it, as a set that grows with the rank.
    class Rivals {
    public:
        void add(uint32_t symbol, uint32_t merged, uint32_t bit) {
            auto& steps = steps_[symbol];
            const uint32_t known = steps.empty() ? 0 : steps.back().second;
            if (!(known & bit)) steps.emplace_back(merged, known | bit);
        }
        uint32_t until(uint32_t symbol, uint32_t merged) const {
            uint32_t bits = 0;
            if (const auto found = steps_.find(symbol); found != steps_.end()) {
                for (const auto& step : found->second) bits = step.first <= merged ? step.second : bits;
            }
            return bits;
        }

    private:
        std::unordered_map<uint32_t, std::vector<std::pair<uint32_t, uint32_t>>> steps_;
    };

    static constexpr std::array<uint32_t, 256> kNeighbourBits = [] {
        std::array<uint32_t, 256> bits{};
        for (uint32_t byte = 0; byte < 256; ++byte) bits[byte] = byte < 0x80 ? 1u << (byte != ' ') : 4u << byte % 30;
        return bits;
    }();

    std::string_view text_of(uint32_t symbol) const { return texts[static_cast<size_t>(ids_[symbol])]; }

    Character merge_alone(char32_t code, const Rivals& lefts, const Rivals& rights) const {
        uint8_t bytes[4];
        std::vector<uint32_t> row;
        std::for_each(bytes, write_utf8(code, bytes), [&](uint8_t byte) { row.push_back(atoms_[byte]); });
        if (std::count(row.begin(), row.end(), kNone)) return {};
        std::vector<Rule> ends{{row.front(), row.back(), 0}};
        while (row.size() > 1) {
            const uint32_t first = merges_.find(row[0], row[1]),
                           second = row.size() > 2 ? merges_.find(row[1], row[2]) : kNone;
            if (std::min(first, second) == kNone) break;
            *row.erase(row.begin() + (second < first)) = std::min(first, second);
            ends.push_back({row.front(), row.back(), std::max(ends.back().merged, std::min(first, second))});
        }
        if (row.size() > 2) return {};
        Character found{{row[0], row.size() > 1 ? row[1] : kNone}};
        for (const Rule& end : ends) {
            found.before |= lefts.until(end.left, ends.back().merged);
            found.after |= rights.until(end.right, ends.back().merged);
        }
        return found;
    }

    Table<Character> characters_;  // below U+10000
};

class CharacterBpe final : public Bpe {
public:
    explicit CharacterBpe(const Vocabulary& vocabulary)
        : Bpe(vocabulary, Spelling::space_sign), joints_(kJointBits / 64) {
        // If characters can be dropped, any two may come to be neighbours.
        const bool has_all_bytes = std::count(fallbacks_.begin(), fallbacks_.end(), kNone) == 0;
        if (!ignore_merges_ && (has_all_bytes || unknown_ != kNone)) parts.emplace();
        AsciiSet by_letters;
        for (const Rule& rule : rules_) {
            const Text left = Text::of_utf8(texts[static_cast<size_t>(ids_[rule.left])]);
            const char32_t last = left.before(left.size).code;
            const char32_t first = atom_at(texts[static_cast<size_t>(ids_[rule.right])], 0).code;
            joints_[joint(last, first) / 64] |= uint64_t{1} << joint(last, first) % 64;
            if (first == ' ' && last >= 0x80) parts.reset();
            if (first == ' ' && parts) parts->glued.add(last);
            if (kAsciiLetters.has(last) && first < 0x80) by_letters.add(first);
            if (kAsciiLetters.has(first) && last < 0x80) by_letters.add(last);
        }
        // Words repeat far more often without their punctuation, above all in source code.
        for (uint32_t c = 0; parts && has_all_bytes && c < 0x80; ++c) {
            if (!by_letters.has(c) && !kAsciiLetters.has(c)) parts->apart.add(c);
        }
        rules_ = {};
    }

private:
    static constexpr uint32_t kJointBits = 1 << 20;

    bool read_runs(NewWord& whole, uint32_t* symbols, Buffer<Run>& runs) const override {
        const std::string_view word = whole.text;
        const uint8_t* const bytes = bytes_of(word);
        uint32_t count = whole.place, run = count;
        const auto end_run = [&] {
            if (count - run > 1) runs.push({run, count - run});
            run = count;
        };
        char32_t previous = 0;
        for (size_t at = 0; at < word.size();) {
            const Char c = read_valid(bytes + at);
            const uint32_t symbol = atom(c.code), bit = joint(previous, c.code);
            if (!(joints_[bit / 64] >> bit % 64 & 1) || symbol == kNone) end_run();
            if (symbol != kNone) {
                symbols[count++] = symbol;
            } else {
                for (size_t i = at; i < at + c.width; ++i) {
                    if ((symbols[count++] = fallbacks_[bytes[i]]) == kNone) return false;
                }
                run = count;
            }
            previous = c.code;
            at += c.width;
        }
        end_run();
        whole.count = count - whole.place;
        return true;
    }

    static uint32_t joint(char32_t last, char32_t first) { return (last * 0x9E3779B1u + first) * 0x85EBCA6Bu >> 12; }

    // A Bloom filter of the characters that meet in a merge. Text without spaces falls into short runs at the others.
    Table<uint64_t> joints_;
};

}  // namespace

std::unique_ptr<WordModel> make_bpe(const Vocabulary& vocabulary, Spelling spelling) {
    if (spelling == Spelling::bytes) return std::make_unique<ByteBpe>(vocabulary);
    return std::make_unique<CharacterBpe>(vocabulary);
}

}  // namespace tokembed
