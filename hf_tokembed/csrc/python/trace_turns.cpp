// From the passes of a template's loops, and the pieces of the messages' texts, to each message's turn.
#include <set>

#include "trace.hpp"

namespace tokembed::python {
namespace {

enum Role { kSystem, kUser, kAssistant };

// A template can write any number in a mark, so each one that becomes an index is checked.
struct TurnFinder {
    const Trace& trace;
    const std::vector<int>& roles;
    const nb::str& user_header;
    std::vector<Part> outer{};  // the turns
    std::vector<Part> inner{};  // the parts of those that write a message of another role

    int role(const Part& part) const { return roles.at(part.message); }

    bool is_blank(const Part& part) const {
        for (Position at = part.start; at < part.end; ++at) {
            if (!Py_UNICODE_ISSPACE(PyUnicode_ReadChar(trace.text.ptr(), at))) return false;
        }
        return true;
    }

    // Where the last header of a user's turn in the range starts, or -1.
    Position last_header(Position start, Position end) const {
        const Position found = PyUnicode_Find(trace.text.ptr(), user_header.ptr(), start, end, -1);
        if (found < -1) throw nb::python_error();
        return found;
    }

    // The message that a pass writes, going by the texts in it, or kNoMessage if they have several roles.
    size_t speaker(const Part& pass, bool is_inner) const {
        const auto first = first_from(trace.pieces, pass.start), last = first_from(trace.pieces, pass.end);
        if (first == last) {  // as with a tool call
            const bool follows = !is_inner && !outer.empty() && outer.back().end == pass.start;
            return follows && outer.back().message + 1 < roles.size() ? outer.back().message + 1 : kNoMessage;
        }
        std::set<size_t> told, spoken;
        for (auto piece = first; piece != last; ++piece)
            (role(*piece) == kSystem ? told : spoken).insert(piece->message);
        const size_t latest = *(spoken.empty() ? told : spoken).rbegin();
        const auto agrees = [&](size_t message) { return roles[message] == roles[latest]; };
        return std::all_of(spoken.begin(), spoken.end(), agrees) ? latest : kNoMessage;
    }

    void add_passes() {
        for (Part pass : trace.passes) {
            if (is_blank(pass) || (!inner.empty() && pass.start < inner.back().end)) continue;
            const bool is_inner = !outer.empty() && pass.start < outer.back().end;
            if (is_inner || pass.message == kNoMessage) pass.message = speaker(pass, is_inner);
            if (pass.message == kNoMessage) continue;
            if (!is_inner) {
                outer.push_back(pass);
            } else if (role(pass) != role(outer.back())) {
                inner.push_back(pass);
            }
        }
    }

    // Those that no pass accounts for.
    void add_pieces() {
        const std::vector<Part> passed = inner;
        auto turn = outer.begin();
        Position taken = 0;
        for (const Part& piece : trace.pieces) {
            while (turn != outer.end() && turn->end < piece.end) ++turn;
            if (turn == outer.end() || piece.start < turn->start) {  // written outside the loops
                const Position header = role(piece) == kUser ? last_header(taken, piece.start) : -1;
                if (role(piece) != kAssistant)
                    turn = outer.insert(turn, {header < 0 ? piece.start : header, piece.end, piece.message});
            } else if (role(*turn) != role(piece)) {
                const auto after = first_from(passed, piece.start + 1);
                if (after == passed.begin() || after[-1].end < piece.end) inner.push_back(piece);
            }
            taken = std::max(piece.end, turn == outer.begin() ? 0 : turn[-1].end);
        }
    }

    // A template may write a system message of its own in its first pass.
    void trim_first_turn() {
        if (outer.empty() || role(outer[0]) != kUser || !length_of(user_header) || trace.pieces.empty()) return;
        outer[0].start = std::max(outer[0].start, last_header(0, std::min(trace.pieces[0].start, outer[0].end)));
    }

    std::vector<Part> cut_around_inner() {
        std::sort(inner.begin(), inner.end(), [](const Part& one, const Part& other) {
            return std::tie(one.start, one.end, one.message) < std::tie(other.start, other.end, other.message);
        });
        std::vector<Part> turns;
        const auto add = [&](const Part& turn) {
            if (turn.start < turn.end) turns.push_back(turn);
        };
        auto next = inner.begin();
        for (Part rest : outer) {
            for (; next != inner.end() && next->end <= rest.end; ++next) {
                add({rest.start, next->start, rest.message});
                add(*next);
                rest.start = next->end;
            }
            add(rest);
        }
        return turns;
    }
};

}  // namespace

std::vector<Part> find_turns(const Trace& trace, const std::vector<int>& roles, const nb::str& user_header) {
    TurnFinder finder{trace, roles, user_header};
    finder.add_passes();
    finder.add_pieces();
    finder.trim_first_turn();
    return finder.inner.empty() ? finder.outer : finder.cut_around_inner();
}

}  // namespace tokembed::python
