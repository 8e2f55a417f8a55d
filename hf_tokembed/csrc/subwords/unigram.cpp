// Unigram: the split whose scores have the highest sum, added up as the reference adds them.
#include <array>
#include <bitset>
#include <cmath>
#include <limits>

#include "subwords/word_model.hpp"
#include "text/trie.hpp"

namespace tokembed {
namespace {

Strings indexed(Strings texts) {
    texts.index([&](size_t id) { return !texts[id].empty(); });
    return texts;
}

Trie index_pieces(const Strings& texts) {
    return Trie(texts.size(), [&](auto&& add) {
        std::vector<uint32_t> labels;
        for (size_t id = 0; id < texts.size(); ++id) {
            const std::string_view text = texts[id];
            labels.clear();
            for (size_t at = 0; at < text.size();) {
                const Char c = read_utf8(bytes_of(text) + at, text.size() - at);
                labels.push_back(c.code);
                at += c.width;
            }
            add(Trie::root(), labels, texts.find(text));
        }
    });
}

class Unigram final : public WordModel {
public:
    explicit Unigram(const Vocabulary& vocabulary)
        : WordModel(indexed(spell_all(vocabulary.tokens, Spelling::space_sign))),
          trie_(index_pieces(texts)),
          scores_(vocabulary.scores),
          unknown_id_(vocabulary.unknown_id),
          unknown_score_(*std::min_element(scores_.begin(), scores_.end()) - 10) {
        for (size_t id = 0; id < texts.size(); ++id) {
            sizes.push_back(static_cast<uint8_t>(texts[id].size() > 0xFF ? 0 : texts[id].size()));
            if (!texts[id].empty()) first_codes_.set(Text::of_utf8(texts[id]).at(0).code & 0xFFFF);
        }
        sizes[static_cast<size_t>(shows_text = unknown_id_)] = 0;
        for (size_t byte = 0; byte < 256; ++byte) {
            const int32_t id =
                vocabulary.byte_fallback ? vocabulary.byte_token(static_cast<uint8_t>(byte)) : Strings::kNone;
            if ((fallbacks_[byte] = id) != Strings::kNone) sizes[static_cast<size_t>(id)] = 0;
        }
        find_loose_parts();
    }

    void split(NewWord* words, size_t count, int32_t* ids, Workspace& space) const override {
        uint32_t used = 0;
        for (NewWord* word = words; word != words + count; ++word) {
            double sum = 0;
            word->count = static_cast<uint32_t>(search(word->text, ids + used, nullptr, sum, word->is_firm, space));
            word->place = std::exchange(used, used + word->count);
            word->is_regular = adds_up(*word, ids);
        }
    }

    size_t measure(std::string_view word, int32_t* ids, Extent* extents, double& sum, Workspace& space) const override {
        bool is_firm;
        return search(word, ids, extents, sum, is_firm, space);
    }

private:
    size_t search(std::string_view word, int32_t* ids, Extent* extents, double& total, bool& is_firm,
                  Workspace& space) const {
        // For each prefix: its best sum, its second best, and the start and the id of the last piece in the best.
        const size_t room = word.size() + 1;
        uint32_t *const codes = space.numbers.spare(2 * room), *const places = codes + room;
        double *const sums = space.scores.spare(2 * room), *const seconds = sums + room;
        uint64_t* const lasts = space.heap.spare(room);
        uint32_t size = 0;
        Trie::Cursor two = Trie::root(), three = two;
        for (uint32_t at = 0; at < word.size();) {
            const Char c = read_utf8(bytes_of(word) + at, word.size() - at);
            // A word that gets here is rare, and so are its nodes. Those of its short pieces are asked for early.
            Trie::Cursor one = Trie::root();
            if (first_codes_[c.code & 0xFFFF]) {
                for (Trie::Cursor* ahead : {&one, &two, &three}) trie_.prefetch_step(*ahead, c.code);
                three = std::exchange(two, one);
            }
            codes[size] = c.code;
            places[size++] = at;
            sums[size] = seconds[size] = -std::numeric_limits<double>::infinity();
            at += c.width;
        }
        places[size] = static_cast<uint32_t>(word.size());

        sums[0] = total;
        for (uint32_t start = 0; start < size; ++start) {
            const double before = sums[start];
            // Of equal sums the earliest start stays.
            const auto offer = [&](uint32_t end, int32_t id, double score) {
                const double sum = score + before, best = sums[end], loser = sum < best ? sum : best;
                const uint64_t better = uint64_t{0} - (sum > best);  // a mask, since a branch would be a toss-up
                lasts[end] = ((uint64_t{start} << 32 | static_cast<uint32_t>(id)) & better) | (lasts[end] & ~better);
                sums[end] = sum > best ? sum : best;
                seconds[end] = loser > seconds[end] ? loser : seconds[end];
            };
            Trie::Cursor cursor = Trie::root();
            bool is_known = false;
            uint32_t end = start;
            while (first_codes_[codes[start] & 0xFFFF] && end < size && trie_.step(cursor, codes[end++])) {
                if (cursor.value == Trie::kNone) continue;
                offer(end, cursor.value, scores_[static_cast<size_t>(cursor.value)]);
                is_known |= end == start + 1;
            }
            if (!is_known) offer(start + 1, unknown_id_, unknown_score_);
            space.pulse.beat(end - start + 1);
        }
        total = sums[size];

        is_firm = true;
        const auto piece_to = [&](uint32_t end) { return static_cast<int32_t>(lasts[end]); };
        const auto step_back = [&](uint32_t end) {
            is_firm &= sums[end] - seconds[end] > margin_;
            return static_cast<uint32_t>(lasts[end] >> 32);
        };
        // The path is read backwards, so it is written from the far end of the room for it.
        size_t first = word.size();
        const auto add = [&](int32_t id, uint32_t start, uint32_t end) {
            ids[--first] = id;
            if (extents) extents[first] = {places[start], places[end] - 1};
        };
        for (uint32_t end = size, start; end > 0; end = start) {
            start = step_back(end);
            if (piece_to(end) != unknown_id_) {
                add(piece_to(end), start, end);
                continue;
            }
            // Unknown neighbours fuse, and the reference then looks their text up like any other.
            while (start > 0 && piece_to(start) == unknown_id_) start = step_back(start);
            const std::string_view run = word.substr(places[start], places[end] - places[start]);
            const auto fallback = [&](char byte) { return fallbacks_[static_cast<uint8_t>(byte)]; };
            if (const int32_t id = texts.find(run); id != Strings::kNone) {
                add(id, start, end);
            } else if (std::all_of(run.begin(), run.end(),
                                   [&](char byte) { return fallback(byte) != Strings::kNone; })) {
                std::for_each(run.rbegin(), run.rend(), [&](char byte) { add(fallback(byte), start, end); });
            } else {
                add(unknown_id_, start, end);
            }
        }
        const size_t count = word.size() - first;
        std::memmove(ids, ids + first, count * sizeof *ids);
        if (extents) std::memmove(extents, extents + first, count * sizeof *extents);
        return count;
    }

    // Each path passes a place that no piece spans. So the sums after it differ from those of that part alone only
    // by one number and by rounding, which stays far below `margin_`.
    void find_loose_parts() {
        AsciiSet bound = kAsciiLetters;
        bound.add(' ');
        for (size_t id = 0; id < texts.size(); ++id) {
            const uint8_t* const bytes = bytes_of(texts[id]);
            for (size_t at = 0; at < texts[id].size(); ++at) {
                const bool follows = at > 0 && kAsciiLetters.has(bytes[at - 1]);
                const bool precedes = at + 1 < texts[id].size() && kAsciiLetters.has(bytes[at + 1]);
                const bool may_fuse = id == static_cast<size_t>(unknown_id_);
                if (bytes[at] < 0x80 && (follows || precedes || may_fuse)) bound.add(bytes[at]);
            }
            margin_ = std::max(margin_, (std::abs(scores_[id]) + 10) * 0x1p-18);
        }
        // Unknown characters fuse, so one side of a cut must be known.
        const auto is_known = [&](uint8_t byte) {
            const int32_t id = texts.find(view_of(&byte, 1));
            return id != Strings::kNone && id != unknown_id_;
        };
        const std::string_view unknown = texts[static_cast<size_t>(unknown_id_)];
        const auto is_letter = [](char byte) { return kAsciiLetters.has(static_cast<uint8_t>(byte)); };
        bool knows_letters = unknown.empty() || !(is_letter(unknown.front()) || is_letter(unknown.back()));
        for (uint8_t byte = 0; byte < 0x80; ++byte) knows_letters &= !kAsciiLetters.has(byte) || is_known(byte);
        loosely_apart.emplace();
        for (uint8_t byte = 0; byte < 0x80; ++byte) {
            if (!bound.has(byte) && (knows_letters || is_known(byte))) loosely_apart->add(byte);
        }
    }

    Trie trie_;
    std::bitset<0x10000> first_codes_;  // the low bits of the characters that start a piece
    std::vector<double> scores_;
    int32_t unknown_id_;
    double unknown_score_, margin_ = 0;
    std::array<int32_t, 256> fallbacks_;
};

}  // namespace

std::unique_ptr<WordModel> make_unigram(const Vocabulary& vocabulary) { return std::make_unique<Unigram>(vocabulary); }

}  // namespace tokembed
