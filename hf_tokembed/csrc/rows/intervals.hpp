// Finds the tokens of a row that cover a character, or that belong to a word, in logarithmic time.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

namespace tokembed {

// Each token is an interval. They mostly ascend, but a tag that a window reopens is empty, and marks can be reordered.
class Intervals {
public:
    // `interval(i)` gives the start and the end of token `i`.
    template <class Interval>
    Intervals(size_t count, Interval&& interval) : items_(count) {
        int64_t reach = 0, floor = std::numeric_limits<int64_t>::max();
        for (size_t i = 0; i < count; ++i) {
            const auto [start, end] = interval(i);
            items_[i] = {start, end, reach = start < end ? std::max<int64_t>(reach, end) : reach, 0};
        }
        for (auto item = items_.rbegin(); item != items_.rend(); ++item) {
            item->floor = floor = item->start < item->end ? std::min(floor, item->start) : floor;
        }
    }

    // From the first token that holds `point` to just after the last.
    std::optional<std::pair<size_t, size_t>> holding(int64_t point) const {
        auto first =
            std::partition_point(items_.begin(), items_.end(), [&](auto& item) { return item.reach <= point; });
        std::optional<std::pair<size_t, size_t>> found;
        for (auto item = first; item != items_.end() && item->floor <= point; ++item) {
            if (point < item->start || point >= item->end) continue;
            const auto index = static_cast<size_t>(item - items_.begin());
            found = {found ? found->first : index, index + 1};
        }
        return found;
    }

private:
    struct Item {
        int64_t start, end;
        int64_t reach;  // the highest end up to here
        int64_t floor;  // the lowest start from here on
    };
    std::vector<Item> items_;
};

}  // namespace tokembed
