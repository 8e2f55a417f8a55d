#include "text/steps.hpp"

#include <numeric>

#include "errors.hpp"
#include "text/unicode.hpp"

namespace tokembed {
namespace {

// An entry's top byte is its count of bytes, unless it has one of these flags.
constexpr uint32_t kWideSpace = uint32_t{1} << 30, kInContext = uint32_t{1} << 31;
constexpr uint32_t kBlock = 1024;  // units normalised between checks for room
constexpr uint32_t kGroup = 4;     // characters looked up between checks for ASCII

bool is_blank(char32_t code) { return unicode::has(code, unicode::kSpace); }
bool is_wide_space(char32_t code) { return code == kSpaceSign || (code >= 0x80 && is_blank(code)); }

void check_size(const Utf8& text) {
    if (text.bytes.size() <= kMaxOutputTokens) return;
    throw InputError("the text has over 2 GiB without a break between words. Split it into several texts.");
}

struct Match {
    uint32_t start, end;
};

// The first match that starts at or after `from`.
std::optional<Match> find(const Edit& edit, const Text& text, uint32_t from) {
    using Pattern = Edit::Pattern;
    const std::string_view bytes(static_cast<const char*>(text.data), text.size);
    const auto blanks_end = [&](uint32_t at) {
        while (at < text.size && is_blank(text.at(at).code)) at += text.at(at).width;
        return at;
    };
    Match match{text.size, text.size};
    if (edit.pattern == Pattern::literal || edit.pattern == Pattern::space_runs) {
        const bool is_run = edit.pattern == Pattern::space_runs;
        const size_t start = bytes.find(is_run ? "  " : std::string_view(edit.literal), from);
        if (start == bytes.npos) return std::nullopt;
        const size_t end =
            is_run ? std::min(bytes.find_first_not_of(' ', start), bytes.size()) : start + edit.literal.size();
        match = {static_cast<uint32_t>(start), static_cast<uint32_t>(end)};
    } else if (edit.pattern == Pattern::blank_runs) {
        for (uint32_t at = from; at < text.size; ++at) {
            const auto byte = static_cast<uint8_t>(bytes[at]);
            if (byte > ' ' && byte < 0xC2) continue;
            const uint32_t end = blanks_end(at);
            if (end > at + text.at(at).width || byte == '\n' || byte == '\r' || byte == '\t') return Match{at, end};
        }
    } else if (edit.pattern == Pattern::first_blanks) {
        if (from == 0) match = {0, blanks_end(0)};
    } else {
        while (match.start > from && (edit.pattern == Pattern::last_spaces ? bytes[match.start - 1] == ' '
                                                                           : is_blank(text.before(match.start).code))) {
            match.start -= text.before(match.start).width;
        }
    }
    return match.start < match.end ? std::optional(match) : std::nullopt;
}

// Writes the edited text to `out`, or returns false if nothing changes.
bool apply(const Edit& edit, const Utf8& in, Utf8& out, Pulse& pulse) {
    const Text text = in.text(), content = Text::of_utf8(edit.content);
    const bool prepends = edit.pattern == Edit::Pattern::start;
    std::optional<Match> match = prepends ? Match{0, 0} : find(edit, text, 0);
    if (!match || text.size == 0) return false;
    out.clear();
    out.has_wide_spaces = in.has_wide_spaces;
    uint32_t done = 0;
    const auto keep_until = [&](uint32_t end) {
        out.bytes.append(in.bytes.data() + Utf8::kLead + done, end - done);
        if (out.aligned) out.origins.append(in.origins.data() + Utf8::kLead + done, end - done);
    };
    for (; match; match = prepends ? std::nullopt : find(edit, text, done)) {
        keep_until(match->start);
        const uint32_t origin = in.aligned ? in.origins[Utf8::kLead + match->end - !prepends] : 0;
        for (uint32_t at = 0; at < content.size; at += content.at(at).width) out.append(content.at(at).code, origin);
        done = match->end;
        check_size(out);
        pulse.beat(8);
    }
    keep_until(text.size);
    return true;
}

bool is_about_start(const Edit& edit) {
    return edit.pattern == Edit::Pattern::start || edit.pattern == Edit::Pattern::first_blanks;
}

}  // namespace

void Utf8::clear() {
    has_wide_spaces = false;
    bytes.resize(0);
    std::memset(bytes.spare(kLead + 4 * kSlack), 0, kLead);
    bytes.resize(kLead);
    if (!aligned) return;
    origins.resize(0);
    origins.spare(kLead);
    origins.resize(kLead);
}

void Utf8::append(char32_t code, uint32_t origin) {
    has_wide_spaces |= is_wide_space(code);
    bytes.end_at(write_utf8(code, bytes.spare(4)));
    if (!aligned) return;
    std::fill_n(origins.spare(4), 4, origin);
    origins.resize(bytes.size());
}

Steps::Lookup::Lookup(std::vector<CharacterStep> joined) : steps(std::move(joined)), entries(0x10000, kInContext) {
    Rewriter rewriter;
    for (char32_t code = 0; code < entries.size(); ++code) {
        rewriter.clear();
        rewriter.push(code, 0);
        bool alone = !is_surrogate(code);
        for (const CharacterStep& step : steps) {
            for (const char32_t part : rewriter.codes) alone &= Rewriter::stands_alone(step, part);
            if (alone) rewriter.apply(step);
        }
        if (!alone || rewriter.codes.empty() || rewriter.codes.size() > 3) continue;
        uint8_t bytes[12] = {}, *end = bytes;
        for (const char32_t part : rewriter.codes) end = write_utf8(part, end);
        const bool wide = std::any_of(rewriter.codes.begin(), rewriter.codes.end(), is_wide_space);
        if (end - bytes > 3) continue;
        entries[code] = load<uint32_t>(bytes) | static_cast<uint32_t>(end - bytes) << 24 | (wide ? kWideSpace : 0);
    }
    lowers = entries['A'] == ('a' | 1 << 24);
    for (uint32_t code = 0; code < 0x80; ++code) {
        if (entries[code] != ((lowers && code - 'A' < 26 ? code | 0x20 : code) | 1 << 24)) changed.add(code);
    }
}

Steps::Steps(const std::vector<NormalizerStep>& steps, const Kernels& kernels) : kernels_(kernels) {
    std::vector<CharacterStep> joined;
    const auto end_lookup = [&] {
        if (!joined.empty() || passes_.empty()) passes_.emplace_back(Lookup(std::exchange(joined, {})));
    };
    for (const NormalizerStep& step : steps) {
        if (const Edit* edit = std::get_if<Edit>(&step)) {
            end_lookup();
            passes_.emplace_back(*edit);
        } else {
            joined.push_back(std::get<CharacterStep>(step));
        }
    }
    end_lookup();
}

template <Encoding E, bool Aligned>
void Steps::look_up(const Lookup& lookup, const Text text, uint32_t position, const uint32_t end, Utf8& normal,
                    Rewriter& rewriter, Pulse& pulse) const {
    const Unit<E>* const units = text.units<E>();
    const uint32_t* const entries = lookup.entries.data();
    const auto entry_of = [&](char32_t code) { return code < 0x10000 ? entries[code] : kInContext; };
    const auto copy_ascii = kernels_.on(units).copy_ascii;
    const uint32_t start = position;
    while (position < end) {
        const uint32_t stop = std::min(end, position + kBlock);
        const size_t room = 3 * (stop - position) + kSlack;
        uint8_t* out = normal.bytes.spare(room);
        [[maybe_unused]] uint32_t* origins = Aligned ? normal.origins.spare(room) : nullptr;
        const auto put = [&](uint32_t entry, uint32_t width) {
            std::memcpy(out, &entry, sizeof entry);
            out += entry >> 24 & 3;
            if constexpr (Aligned) {
                std::fill_n(origins, 4, position);
                origins += entry >> 24 & 3;
            }
            position += width;
        };
        uint32_t seen = 0;
        while (position < stop && !(seen & kInContext)) {
            const auto copied = static_cast<uint32_t>(copy_ascii(
                units + position, stop - position, text.size - position, lookup.changed, lookup.lowers, out));
            if constexpr (Aligned) {
                std::iota(origins, origins + copied, position);
                origins += copied;
            }
            out += copied;
            position += copied;
            // The table holds ASCII too, so the spaces between the words of another script cost no branch.
            for (uint32_t recent = 0x80; recent >= 0x80 && position < stop && !(seen & kInContext);) {
                recent = 0;
                if (E == Encoding::ucs2 && stop - position >= kGroup) {
                    // With all the lookups before the stores, none waits for the one before it.
                    uint32_t found[kGroup], all = 0;
                    for (uint32_t i = 0; i < kGroup; ++i) all |= found[i] = entries[units[position + i]];
                    if (!(all & kInContext)) {
                        for (uint32_t i = 0; i < kGroup; ++i) recent |= units[position + i];
                        for (const uint32_t entry : found) put(entry, 1);
                        seen |= all;
                        continue;
                    }
                }
                for (uint32_t i = 0; i < kGroup && position < stop; ++i) {
                    const Char c = text.raw_at<E>(position);
                    const uint32_t entry = entry_of(c.code);
                    seen |= entry;
                    if (entry & kInContext) break;
                    recent |= c.code;
                    put(entry, c.width);
                }
            }
        }
        normal.has_wide_spaces |= (seen & kWideSpace) != 0;
        normal.bytes.end_at(out);
        if constexpr (Aligned) normal.origins.end_at(origins);
        if (position == end) break;
        pulse.beat(seen & kInContext ? 16 : kBlock);
        check_size(normal);
        if (!(seen & kInContext)) continue;

        // No step looks across two characters that stand alone, so the literal way goes from one such pair to the next.
        if (position > start) {
            position = text.boundary(position - 1);
            normal.bytes.resize(normal.bytes.size() - (entry_of(text.raw_at<E>(position).code) >> 24 & 3));
            if constexpr (Aligned) normal.origins.resize(normal.bytes.size());
        }
        rewriter.clear();
        for (bool was_alone = false; position < end; pulse.beat(1)) {
            const Char c = text.raw_at<E>(position);
            const bool alone = !(entry_of(c.code) & kInContext);
            if (alone && was_alone) break;
            was_alone = alone;
            rewriter.push(is_surrogate(c.code) ? kReplacement : c.code, position);
            position += c.width;
        }
        for (const CharacterStep& step : lookup.steps) rewriter.apply(step);
        for (size_t i = 0; i < rewriter.codes.size(); ++i) normal.append(rewriter.codes[i], rewriter.origins[i]);
    }
    check_size(normal);
}

void Steps::run(const Lookup& lookup, const Text& text, uint32_t start, uint32_t end, Utf8& out, Rewriter& rewriter,
                Pulse& pulse) const {
    out.clear();
    text.dispatch([&](auto e) {
        out.aligned ? look_up<e(), true>(lookup, text, start, end, out, rewriter, pulse)
                    : look_up<e(), false>(lookup, text, start, end, out, rewriter, pulse);
    });
}

void Steps::normalize(const Text& text, uint32_t start, uint32_t end, bool continues, Utf8& out, Scratch& scratch,
                      Pulse& pulse) const {
    run(std::get<Lookup>(passes_[0]), text, start, end, out, scratch.rewriter, pulse);
    Utf8& next = scratch.spare;
    next.aligned = out.aligned;
    for (size_t i = 1; i < passes_.size(); ++i) {
        if (const Edit* edit = std::get_if<Edit>(&passes_[i])) {
            if ((continues && is_about_start(*edit)) || !apply(*edit, out, next, pulse)) continue;
        } else {
            run(std::get<Lookup>(passes_[i]), out.text(), 0, out.text().size, next, scratch.rewriter, pulse);
            for (size_t at = Utf8::kLead; at < next.origins.size(); ++at) {
                next.origins[at] = out.origins[Utf8::kLead + next.origins[at]];
            }
        }
        std::swap(out, next);
    }
    std::memset(out.bytes.spare(2 * kSlack), 0, 2 * kSlack);
}

char32_t Steps::inert_form(char32_t code) const {
    for (const auto& pass : passes_) {
        std::string bytes;
        append_utf8(bytes, code);
        if (const Edit* edit = std::get_if<Edit>(&pass)) {
            if (edit->literal.find(bytes) != bytes.npos) return 0;
            continue;
        }
        const uint32_t entry = code < 0x10000 ? std::get<Lookup>(pass).entries[code] : kInContext;
        if (entry >= kWideSpace || is_blank(code)) return 0;
        const Char c = read_utf8(reinterpret_cast<const uint8_t*>(&entry), 3);
        if (c.width != entry >> 24 || is_blank(c.code)) return 0;
        code = c.code;
    }
    return code;
}

bool Steps::cuts_before_spaces(bool may_become_sign) const {
    // Once the space has become the sign, it must stay that.
    char32_t space = ' ';
    for (const auto& pass : passes_) {
        std::string bytes;
        append_utf8(bytes, space);
        if (const Edit* edit = std::get_if<Edit>(&pass)) {
            if (may_become_sign && edit->literal == " " && edit->content == kSpaceSignBytes) {
                space = kSpaceSign;
            } else if (edit->literal.find(bytes) != bytes.npos) {
                return false;
            }
        } else {
            const uint32_t entry = std::get<Lookup>(pass).entries[space] & ~kWideSpace;
            if (entry >> 24 != bytes.size() || std::memcmp(&entry, bytes.data(), bytes.size()) != 0) return false;
        }
    }
    return true;
}

bool Steps::ignores_start() const {
    return std::none_of(passes_.begin(), passes_.end(), [](const auto& pass) {
        return std::holds_alternative<Edit>(pass) && is_about_start(std::get<Edit>(pass));
    });
}

}  // namespace tokembed
