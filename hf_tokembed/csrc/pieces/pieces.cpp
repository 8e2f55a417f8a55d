#include "pieces/pieces.hpp"

#include "text/normal_form.hpp"

namespace tokembed {
namespace {

// A character's label is its UTF-8 bytes as they lie in memory, which saves decoding them.
Char label_at(const uint8_t* p) {
    if (*p < 0x80) return {*p, 1};
    if (*p < 0xE0) return {load<uint16_t>(p), 2};
    if (*p < 0xF0) return {load<uint16_t>(p) | char32_t{p[2]} << 16, 3};
    return {load<uint32_t>(p), 4};
}

size_t count_characters(const uint8_t* bytes, size_t length) {
    return length - static_cast<size_t>(std::count_if(bytes, bytes + length, is_continuation));
}

const uint8_t* bytes_of(std::string_view text) { return reinterpret_cast<const uint8_t*>(text.data()); }

// Punctuation is a word of its own, so "##ing" and "[unused1]" never start one.
bool can_start_word(const std::string& token) {
    return token.size() == 1 || (!token.empty() && !is_ascii_punctuation(*bytes_of(token)));
}

Trie index_pieces(const std::vector<Entry>& vocabulary, const std::string& prefix) {
    return Trie(vocabulary.size(), [&](auto&& add) {
        std::vector<uint32_t> labels;
        const auto add_piece = [&](bool continues, std::string_view piece, int32_t id) {
            labels.clear();
            for (size_t at = 0; at < piece.size();) {
                const uint32_t width = read_utf8(bytes_of(piece) + at, piece.size() - at).width;
                labels.push_back(width == 1 ? bytes_of(piece)[at] : label_at(bytes_of(piece) + at).code);
                at += width;
            }
            add(Trie::root(continues), labels, id);
        };
        for (const auto& [token, id] : vocabulary) {
            if (can_start_word(token)) add_piece(false, token, id);
            if (token.compare(0, prefix.size(), prefix) == 0)
                add_piece(true, std::string_view(token).substr(prefix.size()), id);
        }
    });
}

}  // namespace

// A trained vocabulary lists frequent pieces first, so they get the trie's best places.
Pieces::Pieces(const std::vector<Entry>& vocabulary, const WordPieceSpec& spec)
    : trie_(index_pieces(vocabulary, spec.prefix)),
      max_word_length_(spec.max_word_length),
      unknown_id_(spec.unknown_id),
      prefix_length_(spec.prefix.size()),
      lone_ids_(0x10000, unknown_id_) {
    for (const auto& [token, id] : vocabulary) {
        lengths_.resize(std::max(lengths_.size(), static_cast<size_t>(id) + 1));
        lengths_[static_cast<size_t>(id)] = static_cast<uint8_t>(token.size());
        if (is_lone_character(bytes_of(token), token.size())) {
            split(bytes_of(token), token.size(), &lone_ids_[lone_code(bytes_of(token))], nullptr);
        }
    }
}

size_t Pieces::split(const uint8_t* word, size_t length, int32_t* ids, uint32_t* ends) const {
    const bool too_long = length > max_word_length_ && count_characters(word, length) > max_word_length_;
    // A word that reaches here is rare, and so are its nodes. Asking for them all at once gains 7% on mixed scripts.
    Trie::Cursor ahead = Trie::root();
    for (size_t at = 0; at < std::min<size_t>(length, 12); at += label_at(word + at).width) {
        trie_.prefetch_step(ahead, label_at(word + at).code);
    }
    size_t count = 0;
    for (size_t start = 0; !too_long; ++count) {
        if (start == length) return count;
        Trie::Cursor cursor = Trie::root(start > 0);
        int32_t id = Trie::kNone;
        for (size_t at = start; at < length;) {
            const Char label = label_at(word + at);
            if (!trie_.step(cursor, label.code)) break;
            at += label.width;
            start = cursor.value != Trie::kNone ? at : start;
            id = cursor.value != Trie::kNone ? cursor.value : id;
        }
        if (id == Trie::kNone) break;
        ids[count] = id;
        if (ends) ends[count] = static_cast<uint32_t>(start);
    }
    ids[0] = unknown_id_;
    if (ends) ends[0] = static_cast<uint32_t>(length);
    return 1;
}

}  // namespace tokembed
