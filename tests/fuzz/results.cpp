#include "results.hpp"

#include <cstdio>

namespace tokembed::fuzz {
namespace {

struct Logged {
    const Engine* engine;
    Options options;
    std::vector<std::vector<uint32_t>> texts;
    Result result;
};

Logged latest_calls[2];  // plain and tuned

void print(const Logged& call) {
    const Options& o = call.options;
    std::fprintf(stderr,
                 "\n%s, chunk %u: truncation %d at %d, left %d, overflow %d, stride %d, tag tokens %d, bad tags %d\n",
                 call.engine->kernels.name, call.engine->spec.tuning.chunk, static_cast<int>(o.truncation),
                 static_cast<int>(o.max_length), o.truncate_left, o.overflow, static_cast<int>(o.stride), o.tag_tokens,
                 static_cast<int>(o.bad_tags));
    for (const AddedToken& t : call.engine->spec.added_tokens) {
        std::fprintf(stderr, "added %d \"%s\": single_word %d, lstrip %d, rstrip %d, normalized %d\n", t.id,
                     t.content.c_str(), t.single_word, t.lstrip, t.rstrip, t.normalized);
    }
    for (const auto& text : call.texts) {
        std::fputs("text \"", stderr);
        for (const uint32_t code : text) std::fprintf(stderr, code >= ' ' && code < 0x7F ? "%c" : "\\u{%x}", code);
        std::fputs("\"\n", stderr);
    }
    for (const Written& row : call.result.rows) {
        for (const Column column : {Column::ids, Column::word_ids, Column::offsets, Column::tag_spans}) {
            for (const int64_t number : row[column]) std::fprintf(stderr, "%d ", static_cast<int>(number));
            std::fputs(column == Column::tag_spans ? "\n" : "| ", stderr);
        }
    }
    std::fprintf(stderr, "%s\n", call.result.error.c_str());
}

Result run(const Engine& engine, const Inputs& inputs, const Options& options, unsigned threads) {
    Logged& call = latest_calls[engine.spec.tuning.vectorized] = {&engine, options, {}, {}};
    for (const InputColumn& column : inputs.columns) {
        for (const Text& text : column.texts) call.texts.push_back(code_points(text));
    }
    try {
        const Batch batch = encode(engine, inputs, options, {threads, [] {}});
        uint64_t total = 0;
        for (size_t i = 0; i < batch.rows.size(); ++i) {
            total += call.result.rows.emplace_back(write(batch, batch.rows[i]))[Column::ids].size();
        }
        CHECK(total == batch.total_length);
    } catch (const InputError& error) {
        call.result.error = std::to_string(error.row) + ": " + error.what();
    }
    return call.result;
}

}  // namespace

Written write(const Batch& batch, const Row& row) {
    Written written;
    for (size_t i = 0; i < written.columns.size(); ++i) {
        const auto column = static_cast<Column>(i);
        if (!has_column(batch, column)) continue;
        Numbers& numbers = written.columns[i] = Numbers(item_count(batch, row, column) * item_width(column));
        ArraySink<int64_t> sink{numbers.data()};
        write_row(batch, row, column, sink);
        CHECK(sink.out == numbers.data() + numbers.size());
    }
    return written;
}

Result run_plainly(Subject& subject, const Inputs& inputs, const Options& options) {
    subject.plain.spec.tuning.chunk = subject.plain.spec.tuning.block = 1 << 20;
    return run(subject.plain, inputs, options, 1);
}

Result run_tuned(Subject& subject, const Inputs& inputs, const Options& options, Choices& choices) {
    constexpr uint32_t kSizes[] = {1, 2, 3, 5, 8, 17, 64, 4096};
    subject.vector.spec.tuning.chunk = choices.among(kSizes);
    subject.vector.spec.tuning.block = choices.among(kSizes);
    return run(subject.vector, inputs, options, choices.below(4) == 3 ? 3 : 1);
}

Result unaligned(Result result) {
    for (Written& row : result.rows) {
        for (const Column column : {Column::word_ids, Column::offsets})
            row.columns[static_cast<size_t>(column)].clear();
    }
    return result;
}

std::vector<Covered> covered_tokens(const Written& row, int side) {
    const Numbers &ids = row[Column::ids], &spans = row[Column::tag_spans];
    const auto name_of = [](int64_t id) { return static_cast<size_t>(id - kFirstTag) / 2; };
    std::vector<Covered> tokens;
    Covered::second_type open{};
    for (size_t i = 0; i < ids.size(); ++i) {
        if (row[Column::sequence_ids][i] != side) continue;
        if (is_tag(ids[i])) {
            CHECK((open[name_of(ids[i])] += ids[i] % 2 ? -1 : 1) >= 0);
            continue;
        }
        Covered& token = tokens.emplace_back(ids[i], open);
        for (size_t k = 0; k < spans.size() && spans[k] != kNothing; k += 3) {
            CHECK(spans[k] <= spans[k + 1] && static_cast<size_t>(spans[k + 1]) <= ids.size());
            token.second[name_of(spans[k + 2])] +=
                static_cast<size_t>(spans[k]) <= i && i < static_cast<size_t>(spans[k + 1]);
        }
    }
    CHECK(open == Covered::second_type{});
    return tokens;
}

void fail(const char* condition, const char* file, int line) {
    for (const Logged& call : latest_calls) {
        if (call.engine) print(call);
    }
    std::fprintf(stderr, "%s:%d: failed: %s\n", file, line, condition);
    std::abort();
}

}  // namespace tokembed::fuzz
