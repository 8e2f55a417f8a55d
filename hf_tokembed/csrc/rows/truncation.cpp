#include "rows/truncation.hpp"

#include <string>

#include "errors.hpp"

namespace tokembed {
namespace {

using std::to_string;

// Short texts stay whole and the rest share evenly. Odd tokens go to the longest, and among equals to the last.
void cut_longest(std::vector<Share>& texts, uint64_t budget) {
    std::vector<Share*> by_size;
    for (Share& text : texts) by_size.push_back(&text);
    std::sort(by_size.begin(), by_size.end(), [](const Share* a, const Share* b) {
        return a->sequence.size() != b->sequence.size() ? a->sequence.size() < b->sequence.size() : a < b;
    });
    size_t left = texts.size();
    for (Share* text : by_size) {
        text->room = std::min<uint64_t>(text->sequence.size(), budget / left--);
        budget -= text->room;
    }
}

size_t segment_to_cut(size_t count, int64_t given) {
    const int64_t index = given < 0 ? given + static_cast<int64_t>(count) : given;
    if (static_cast<uint64_t>(index) < count) return static_cast<size_t>(index);
    throw InputError(option("cut_segment", given) + " is not one of its " + to_string(count) +
                     " texts. Count them from 0, or back from -1.");
}

}  // namespace

void share_tokens(std::vector<Share>& texts, uint64_t budget, const Options& options) {
    const Truncation strategy = options.truncation;
    const size_t cut = strategy == Truncation::only_segment ? segment_to_cut(texts.size(), options.cut_segment)
                                                            : size_t{strategy == Truncation::only_second};
    uint64_t total = 0;
    for (Share& text : texts) {
        total += text.sequence.size();
        text.room = budget;
    }
    if (total <= budget) return;
    if (budget > 0 && strategy != Truncation::longest_first) {
        if (cut >= texts.size()) {
            throw InputError(option("truncation", "only_second") + " needs a second text to cut. Pass one, or use " +
                             option("truncation", true) + ".");
        }
        const uint64_t kept = total - texts[cut].sequence.size();
        if (kept >= budget) {
            const std::string fault = texts.size() > 2 ? "the other texts fill"
                                      : cut == 0       ? "the second text alone fills"
                                                       : "the first text alone fills";
            throw InputError(fault + " the " + to_string(budget) + " tokens that " + option("max_length") +
                             " leaves, and only " + (texts.size() > 2 ? "text " + to_string(cut) : "the other") +
                             " may be cut. Raise " + option("max_length") + ", or " +
                             (strategy == Truncation::only_segment ? "leave out " + option("cut_segment")
                                                                   : "use " + option("truncation", true)) +
                             ".");
        }
        texts[cut].room = budget - kept;
    } else if (texts.size() > 1) {
        cut_longest(texts, budget);
    }
    for (const Share& text : texts) {
        if (texts.size() <= 2 || !options.overflow || text.room > 0 || text.sequence.size() == 0) continue;
        throw InputError(option("max_length") + " leaves " + to_string(budget) + " tokens for " +
                         to_string(texts.size()) + " texts, so some have no window. Raise it.");
    }
}

}  // namespace tokembed
