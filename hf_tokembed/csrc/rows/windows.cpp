#include "rows/windows.hpp"

#include <string>

#include "errors.hpp"

namespace tokembed {
namespace {

// Windows are worked out from the end that truncation keeps, so positions here are mirrored for the left side.

void check_stride(uint64_t stride, uint32_t room) {
    if (stride < room) return;
    throw InputError(option("stride", stride) + " is not less than the " + std::to_string(room) +
                     " tokens that a window has for this text. Lower " + option("stride") + " or raise " +
                     option("max_length") + ".");
}

// Starts a window early where the usual start would leave a target whole in neither it nor the one before.
class Targets {
public:
    Targets(std::vector<Range> ranges, const Sequence& sequence, bool mirrored) : ranges_(std::move(ranges)) {
        for (Range& range : ranges_) {
            range = mirrored ? Range{sequence.last - range.end, sequence.last - range.begin}
                             : Range{range.begin - sequence.first, range.end - sequence.first};
        }
        std::sort(ranges_.begin(), ranges_.end(), [](Range a, Range b) { return a.begin < b.begin; });
    }

    template <class Fits>
    uint32_t next_begin(Range previous, uint32_t usual, Fits&& fits) {
        for (; next_ < ranges_.size() && ranges_[next_].begin < usual; ++next_) {
            const Range target = ranges_[next_];
            if (target.begin > previous.begin && target.end > previous.end && fits(target)) return target.begin;
        }
        return usual;
    }

private:
    std::vector<Range> ranges_;
    size_t next_ = 0;
};

template <class Emit>
void plain_ranges(uint32_t size, uint32_t room, Targets targets, const Options& options, Quota& quota, Emit&& emit) {
    Range range{0, room};
    emit(range);
    if (!options.overflow) return;
    if (room == 0) return emit({0, size});  // as the reference does
    check_stride(options.stride, room);
    const uint32_t step = room - static_cast<uint32_t>(options.stride), least = (size - room + step - 1) / step;
    quota.take_windows(least);
    const auto fits = [&](Range target) { return target.end - target.begin <= room; };
    for (uint32_t count = 0; range.end < size; ++count) {
        if (count >= least) quota.take_windows(1);
        const uint32_t begin = targets.next_begin(range, range.begin + step, fits);
        emit(range = {begin, std::min(size, begin + room)});
    }
}

// Ranges for a sequence with tag tokens, where a cut costs a token for each tag that is open at it.
class TaggedRanges {
public:
    TaggedRanges(const Tokens& tokens, const Sequence& sequence, uint32_t room, bool mirrored)
        : size_(sequence.size()), room_(room), partner_(size_, kText), depth_(size_ + 1, 0) {
        const int64_t last = int64_t{size_} - 1;
        for (uint32_t i = sequence.first_span; i < sequence.last_span; ++i) {
            const TagSpan& span = tokens.spans[i];
            if (span.begin == sequence.last) break;
            // An unclosed tag has its closer just past the end.
            int64_t opener = span.begin - sequence.first, closer = span.end - sequence.first;
            if (mirrored) opener = last - std::exchange(closer, last - opener);
            if (opener >= 0) partner_[static_cast<size_t>(opener)] = closer;
            if (closer <= last) partner_[static_cast<size_t>(closer)] = opener;
            ++depth_[static_cast<size_t>(opener + 1)];
            if (closer <= last) --depth_[static_cast<size_t>(closer + 1)];
        }
        for (uint32_t i = 0; i < size_; ++i) depth_[i + 1] += depth_[i];
        depth_.front() = depth_.back() = 0;  // the text's own ends are no cuts
    }

    template <class Emit>
    void each(Targets targets, const Options& options, Quota& quota, Emit&& emit) const {
        for (uint32_t begin = 0;;) {
            const uint32_t end = end_from(begin);
            emit({begin, end});
            if (!options.overflow || end == size_) return;
            check_stride(options.stride, room_);
            quota.take_windows(1);
            const uint32_t usual = next_begin(begin, end, static_cast<uint32_t>(options.stride));
            begin = targets.next_begin({begin, end}, usual, [&](Range range) { return fits(range.begin, range.end); });
        }
    }

private:
    static constexpr int64_t kText = -2;

    bool is_text(uint32_t i) const { return partner_[i] == kText; }
    bool closes(uint32_t i) const { return !is_text(i) && partner_[i] < i; }
    bool fits(uint32_t begin, uint32_t end) const {
        return uint64_t{depth_[begin]} + (end - begin) + depth_[end] <= room_;
    }

    uint32_t end_from(uint32_t begin) const {
        if (fits(begin, size_)) return size_;
        // A token closes at most one tag, so a longer range never costs less, and the end can be found by halving.
        uint32_t end = begin;
        for (uint32_t too_far = std::min(size_, begin + room_ + 1); too_far - end > 1;) {
            const uint32_t middle = end + (too_far - end) / 2;
            (fits(begin, middle) ? end : too_far) = middle;
        }
        // Openers after the last text token wait for the next window. A run of empty tags has no text to wait for.
        uint32_t anchor = end;
        while (anchor > begin && !is_text(anchor - 1)) --anchor;
        if (anchor == begin) {
            anchor = end;
            while (anchor > begin && !(closes(anchor - 1) && partner_[anchor - 1] >= begin)) --anchor;
        }
        if (anchor == begin) {
            throw InputError("no text token fits beside its tags in the " + std::to_string(room_) +
                             " tokens that a window has for this text. Raise " + option("max_length") + ", or pass " +
                             option("tag_tokens", false) + ".");
        }
        for (uint32_t i = end; i-- > anchor;) {
            if (partner_[i] >= end) end = i;
        }
        return end;
    }

    // Overlaps by `stride`, or by less where deep tags would otherwise leave no room for new text.
    uint32_t next_begin(uint32_t previous, uint32_t end, uint32_t stride) const {
        uint32_t reach = end;
        while (reach + 1 < size_ && reach - end < room_ && !is_text(reach)) ++reach;
        uint32_t begin = std::max(previous + 1, end - std::min(end, stride));
        while (begin < end && (closes(begin) || !is_text(reach) || !fits(begin, reach + 1))) ++begin;
        return begin;
    }

    uint32_t size_, room_;
    std::vector<int64_t> partner_;  // of a tag token, the position of its other half
    std::vector<uint32_t> depth_;   // the tags open before each position
};

// Gives each window from `first_window` on its extras, in one sweep from left to right.
void attach_tags(Side& side, size_t first_window, const Sequence& sequence, const std::vector<Tag>& tags,
                 const Options& options, Quota& quota) {
    const std::vector<TagSpan>& spans = side.tokens.spans;
    const uint32_t first = sequence.first, last = sequence.last;
    const size_t count = side.windows.size() - first_window;
    std::vector<TagSpan> active;
    size_t next = sequence.first_span;
    for (size_t k = 0; k < count; ++k) {
        Window& window = side.windows[first_window + (options.truncate_left ? count - 1 - k : k)];
        if (window.begin == window.end && last > first) continue;
        // An empty span belongs with the token after it, or at the end of the text with the last one.
        while (next < sequence.last_span && (spans[next].begin < window.end || window.end == last))
            active.push_back(spans[next++]);
        const auto ended = [&](const TagSpan& span) {
            return span.end < window.begin ||
                   (!options.tag_tokens && span.end == window.begin && span.begin < span.end);
        };
        active.erase(std::remove_if(active.begin(), active.end(), ended), active.end());
        if (count > 1) quota.take_tags(active.size());

        window.extras = static_cast<uint32_t>(side.extras.size());
        if (!options.tag_tokens) {
            for (const TagSpan& span : active) {
                side.extras.push(static_cast<int32_t>(std::max(span.begin, window.begin) - window.begin));
                side.extras.push(static_cast<int32_t>(std::min(span.end, window.end) - window.begin));
                side.extras.push(tags[span.tag].opener);
            }
            window.spans = static_cast<uint32_t>(active.size());
            continue;
        }
        for (auto span = active.begin(); span != active.end() && span->begin < window.begin;
             ++span, ++window.reopened) {
            side.extras.push(tags[span->tag].opener);
        }
        for (auto span = active.rbegin(); window.end < last && span != active.rend(); ++span) {
            if (span->end < window.end) continue;
            side.extras.push(tags[span->tag].closer);
            ++window.closed;
        }
    }
}

// A later window keeps counting segments from the start of its text.
void count_separators(Side& side, size_t first_window, const Sequence& sequence, const Options& options) {
    std::vector<uint32_t> found;
    const int32_t *const ids = side.tokens.ids.data(), *const end = ids + sequence.last;
    for (const int32_t* id = ids + sequence.first; (id = std::find(id, end, options.separator_id)) != end; ++id) {
        found.push_back(static_cast<uint32_t>(id - ids));
    }
    for (size_t i = first_window; !found.empty() && i < side.windows.size(); ++i) {
        Window& window = side.windows[i];
        const auto from = [&](uint32_t token) { return std::lower_bound(found.begin(), found.end(), token); };
        window.separators = static_cast<uint32_t>(from(window.begin) - found.begin());
        window.later_separators = static_cast<uint32_t>(found.end() - from(window.end));
    }
}

Message fewer_windows() {
    return "Raise " + option("max_length") + ", lower " + option("stride") + ", or pass less text at a time.";
}

}  // namespace

void Quota::take_windows(uint64_t count) {
    if ((extra_windows += count) <= kMaxExtraWindows) return;
    throw InputError("the call would give more than " + std::to_string(kMaxExtraWindows) + " overflow windows. " +
                     fewer_windows());
}

void Quota::take_tags(uint64_t count) {
    if ((window_tags += count) <= kMaxWindowTags) return;
    throw InputError("the call's windows would hold more than " + std::to_string(kMaxWindowTags) + " tags in all. " +
                     fewer_windows());
}

void cut_windows(Side& side, const Sequence& sequence, uint64_t room, std::vector<Range> targets,
                 const std::vector<Tag>& tags, const Options& options, Quota& quota, Pulse& pulse) {
    const uint32_t first = sequence.first, last = sequence.last;
    const size_t first_window = side.windows.size();
    const bool tagged = sequence.first_span < sequence.last_span;
    const auto emit = [&](Range range) {
        Window window = options.truncate_left ? Window{sequence, last - range.end, last - range.begin}
                                              : Window{sequence, first + range.begin, first + range.end};
        window.overflows = side.windows.size() > first_window;
        side.windows.push(window);
        pulse.beat(window.size());
    };
    if (last - first <= room) {
        emit({0, last - first});
        if (options.tag_tokens) return;
    } else if (tagged && options.tag_tokens) {
        TaggedRanges(side.tokens, sequence, static_cast<uint32_t>(room), options.truncate_left)
            .each({std::move(targets), sequence, options.truncate_left}, options, quota, emit);
    } else {
        plain_ranges(last - first, static_cast<uint32_t>(room), {std::move(targets), sequence, options.truncate_left},
                     options, quota, emit);
    }
    if (side.windows.size() > first_window + 1) count_separators(side, first_window, sequence, options);
    if (tagged) attach_tags(side, first_window, sequence, tags, options, quota);
    if (!options.overflow && !options.truncate_left && last == side.tokens.size()) {
        side.tokens.keep_first(side.windows[first_window].end);
    }
}

}  // namespace tokembed
