// Text as its owner stores it: Python's three fixed widths, or Arrow's UTF-8. Nothing is copied or transcoded.
// A "position" counts the text's own code units. Malformed UTF-8 and surrogates read as U+FFFD.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>

#if defined(_MSC_VER)
#include <intrin.h>
#endif

namespace tokembed {

enum class Encoding : uint8_t { latin1, ucs2, ucs4, utf8 };

template <Encoding E>
using Unit =
    std::conditional_t<E == Encoding::ucs4, uint32_t, std::conditional_t<E == Encoding::ucs2, uint16_t, uint8_t>>;

constexpr char32_t kReplacement = 0xFFFD;

struct Char {
    char32_t code;
    uint32_t width;  // in code units
};

template <class T>
T load(const void* source) {
    T value;
    std::memcpy(&value, source, sizeof value);
    return value;
}

inline void prefetch([[maybe_unused]] const void* address) {
#if defined(__GNUC__) || defined(__clang__)
    __builtin_prefetch(address);
#endif
}

inline uint64_t low_bits(uint32_t count) { return count < 64 ? (uint64_t{1} << count) - 1 : ~uint64_t{0}; }

// The position of the lowest bit that is set. There must be one.
inline uint32_t lowest_bit(uint64_t bits) {
#if defined(_MSC_VER) && !defined(__clang__)
    unsigned long position;
    _BitScanForward64(&position, bits);
    return position;
#else
    return static_cast<uint32_t>(__builtin_ctzll(bits));
#endif
}

inline bool is_continuation(uint8_t byte) { return (byte & 0xC0) == 0x80; }
inline bool is_surrogate(char32_t code) { return (code & 0xFFFFF800) == 0xD800; }
inline uint32_t utf8_width(char32_t code) { return 1u + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000); }

inline Char read_utf8(const uint8_t* p, size_t available) {
    const char32_t lead = p[0];
    if (lead < 0x80) return {lead, 1};
    if (available >= 2 && is_continuation(p[1])) {
        const char32_t second = p[1] & 0x3Fu;
        if (lead < 0xE0) {
            if (lead >= 0xC2) return {(lead & 0x1F) << 6 | second, 2};
        } else if (available >= 3 && is_continuation(p[2])) {
            const char32_t code = (lead & 0x0F) << 12 | second << 6 | (p[2] & 0x3Fu);
            if (lead < 0xF0) {
                if (code >= 0x800 && !is_surrogate(code)) return {code, 3};
            } else if (available >= 4 && is_continuation(p[3])) {
                const char32_t wide = code << 6 | (p[3] & 0x3Fu);
                if (wide >= 0x10000 && wide < 0x110000) return {wide, 4};
            }
        }
    }
    return {kReplacement, 1};
}

inline uint8_t* write_utf8(char32_t code, uint8_t* out) {
    constexpr uint8_t kLeads[] = {0, 0, 0xC0, 0xE0, 0xF0};
    const uint32_t width = utf8_width(code);
    for (uint32_t i = width - 1; i > 0; --i, code >>= 6) out[i] = static_cast<uint8_t>(0x80 | (code & 0x3F));
    out[0] = static_cast<uint8_t>(kLeads[width] | code);
    return out + width;
}

inline void append_utf8(std::string& out, char32_t code) {
    uint8_t bytes[4];
    out.append(bytes, write_utf8(code, bytes));
}

struct Text {
    const void* data = nullptr;
    uint32_t size = 0;
    Encoding encoding = Encoding::utf8;

    static Text of_utf8(std::string_view bytes) {
        return {bytes.data(), static_cast<uint32_t>(bytes.size()), Encoding::utf8};
    }

    // Calls `body` with the encoding as a compile-time constant.
    template <class Body>
    decltype(auto) dispatch(Body&& body) const {
        switch (encoding) {
            case Encoding::latin1:
                return body(std::integral_constant<Encoding, Encoding::latin1>{});
            case Encoding::ucs2:
                return body(std::integral_constant<Encoding, Encoding::ucs2>{});
            case Encoding::ucs4:
                return body(std::integral_constant<Encoding, Encoding::ucs4>{});
            default:
                return body(std::integral_constant<Encoding, Encoding::utf8>{});
        }
    }

    template <Encoding E>
    const Unit<E>* units() const {
        return static_cast<const Unit<E>*>(data);
    }

    // Surrogates come back as they are, for loops that look them up in a table.
    template <Encoding E>
    Char raw_at(uint32_t position) const {
        if constexpr (E == Encoding::utf8) {
            return read_utf8(units<E>() + position, size - position);
        } else {
            return {units<E>()[position], 1};
        }
    }

    Char at(uint32_t position) const {
        Char c = dispatch([&](auto e) { return raw_at<e()>(position); });
        if (is_surrogate(c.code)) c.code = kReplacement;
        return c;
    }

    Char before(uint32_t position) const { return at(boundary(position - 1)); }

    // The start of the character that covers `position`.
    uint32_t boundary(uint32_t position) const {
        if (encoding != Encoding::utf8 || position >= size) return position;
        const uint8_t* bytes = units<Encoding::utf8>();
        uint32_t start = position;
        while (start > 0 && position - start < 3 && is_continuation(bytes[start])) --start;
        return start + at(start).width > position ? start : position;
    }

    // Asks for the start of the text, which the hardware cannot foresee: each string lies somewhere else.
    void prefetch_start() const {
        const size_t bytes = std::min<size_t>(size * dispatch([](auto e) { return sizeof(Unit<e()>); }), 512);
        for (size_t at = 0; at < bytes; at += 64) prefetch(static_cast<const char*>(data) + at);
    }

    Text slice(uint32_t start, uint32_t end) const {
        const void* first = dispatch([&](auto e) -> const void* { return units<e()>() + start; });
        return {first, end - start, encoding};
    }
};

// Turns positions into counts of characters or of UTF-8 bytes. Linear over positions that mostly ascend.
class Ruler {
public:
    Ruler(const Text& text, bool bytes) : text_(text), bytes_(bytes) {}

    bool is_identity() const { return bytes_ == (text_.encoding == Encoding::utf8); }

    uint32_t measure(uint32_t position) {
        if (is_identity()) return position;
        while (position_ < position) {
            const bool is_ascii = text_.encoding == Encoding::utf8 && text_.units<Encoding::utf8>()[position_] < 0x80;
            const Char c = is_ascii ? Char{0, 1} : text_.at(position_);
            position_ += c.width;
            count_ += size_of(c);
        }
        while (position_ > position) {
            const Char c = text_.before(position_);
            position_ -= c.width;
            count_ -= size_of(c);
        }
        return count_;
    }

    // The inverse of `measure`, for counts that ascend and lie within the text.
    uint32_t locate(uint32_t count) {
        if (is_identity()) return count;
        while (count_ < count) measure(position_ + text_.at(position_).width);
        return position_;
    }

    uint32_t size_of(Char c) const { return !bytes_ ? 1 : is_identity() ? c.width : utf8_width(c.code); }

private:
    Text text_;
    bool bytes_;
    uint32_t position_ = 0;
    uint32_t count_ = 0;
};

}  // namespace tokembed
