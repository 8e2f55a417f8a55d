#include "pipelines.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <cmath>

namespace tokembed::python {
namespace {

NormalizerStep read_step(nb::handle from) {
    const size_t kind =
        choice<size_t>(from, "kind",
                       {"NFC", "NFD", "NFKC", "NFKD", "StripAccents", "Lowercase", "Precompiled", "literal",
                        "space_runs", "blank_runs", "last_spaces", "first_blanks", "last_blanks", "start"});
    constexpr auto kMap = static_cast<size_t>(CharacterStep::Kind::map);
    const nb::object pattern = from.attr("pattern");
    const Bytes bytes(pattern);
    if (kind > kMap) {
        return Edit{static_cast<Edit::Pattern>(kind - kMap - 1), std::string(bytes.view()),
                    field<std::string>(from, "content")};
    }
    return CharacterStep{static_cast<CharacterStep::Kind>(kind),
                         kind == kMap ? std::make_shared<CharacterMap>(bytes.view()) : nullptr};
}

void add_token(Vocabulary& vocabulary, nb::handle token) {
    const auto text = nb::cast<std::string_view>(token);
    if (vocabulary.tokens.size() == Vocabulary::kMaxSize || vocabulary.tokens.bytes() + text.size() > kMaxTextSize) {
        throw InputError("its vocabulary is too large. Use a smaller one.");
    }
    vocabulary.tokens.push(text);
}

void finish_tokens(Vocabulary& vocabulary, int64_t unknown_id, int64_t least_id, bool byte_fallback) {
    if (unknown_id < least_id || unknown_id >= static_cast<int64_t>(vocabulary.tokens.size())) {
        throw InputError("its unknown id " + std::to_string(unknown_id) +
                         " is outside the vocabulary. Restore the file.");
    }
    vocabulary.tokens.index([](size_t) { return true; });
    vocabulary.unknown_id = static_cast<int32_t>(unknown_id);
    vocabulary.byte_fallback = byte_fallback;
}

[[noreturn]] void refuse(const char* name, size_t index, const char* expected) {
    throw InputError(std::string(name) + " " + std::to_string(index) + " is not " + expected + ". Restore the file.");
}

bool is_pair(nb::handle item) { return PyList_Check(item.ptr()) && PyList_GET_SIZE(item.ptr()) == 2; }
nb::handle half(nb::handle pair, Py_ssize_t which) { return PyList_GET_ITEM(pair.ptr(), which); }

std::shared_ptr<Vocabulary> read_unigram(const nb::list& pieces, int64_t unknown_id, bool byte_fallback) {
    Vocabulary vocabulary;
    for (nb::handle piece : pieces) {
        const bool has_number =
            is_pair(piece) && (PyFloat_CheckExact(half(piece, 1).ptr()) || PyLong_CheckExact(half(piece, 1).ptr()));
        const double score = has_number ? nb::cast<double>(half(piece, 1)) : NAN;
        // No word is long enough for a sum of these to overflow.
        if (!(std::abs(score) < 1e290)) refuse("token", vocabulary.tokens.size(), "a text and a finite score");
        add_token(vocabulary, half(piece, 0));
        vocabulary.scores.push_back(score);
    }
    finish_tokens(vocabulary, unknown_id, 0, byte_fallback);
    return std::make_shared<Vocabulary>(std::move(vocabulary));
}

std::shared_ptr<Vocabulary> read_bpe(const nb::list& tokens, const nb::list& merges, int64_t unknown_id,
                                     bool byte_fallback, bool fuse_unknown, bool ignore_merges) {
    Vocabulary vocabulary;
    for (nb::handle token : tokens) add_token(vocabulary, token);
    finish_tokens(vocabulary, unknown_id, Strings::kNone, byte_fallback);
    vocabulary.fuse_unknown = fuse_unknown;
    vocabulary.ignore_merges = ignore_merges;
    if (merges.size() > Vocabulary::kMaxSize) throw InputError("it has too many merges. Use a smaller vocabulary.");
    vocabulary.merges.reserve(merges.size());
    for (nb::handle merge : merges) {
        if (is_pair(merge)) {
            vocabulary.add_merge(nb::cast<std::string_view>(half(merge, 0)),
                                 nb::cast<std::string_view>(half(merge, 1)));
            continue;
        }
        // Earlier files have the two tokens in one string.
        const auto line = PyUnicode_Check(merge.ptr()) ? nb::cast<std::string_view>(merge) : "";
        if (line.substr(0, 8) == "#version") continue;
        if (std::count(line.begin(), line.end(), ' ') != 1) refuse("merge", vocabulary.merges.size(), "two tokens");
        vocabulary.add_merge(line.substr(0, line.find(' ')), line.substr(line.find(' ') + 1));
    }
    return std::make_shared<Vocabulary>(std::move(vocabulary));
}

// True if a token that can stand for other text than its own is part of a merge.
bool merges_stand_ins(const Vocabulary& vocabulary) {
    std::vector<bool> is_part(vocabulary.tokens.size());
    for (const Merge& merge : vocabulary.merges) {
        is_part[static_cast<size_t>(merge.left)] = is_part[static_cast<size_t>(merge.right)] = true;
    }
    const auto merges = [&](int32_t id) { return id != Strings::kNone && is_part[static_cast<size_t>(id)]; };
    for (int byte = 0; vocabulary.byte_fallback && byte < 256; ++byte) {
        if (merges(vocabulary.byte_token(static_cast<uint8_t>(byte)))) return true;
    }
    return merges(vocabulary.unknown_id);
}

void init_pipeline(SharedPipeline* self, nb::handle from, std::shared_ptr<Vocabulary> vocabulary, bool vectorized) {
    PipelineSpec spec;
    for (nb::handle step : from.attr("normalizer")) spec.normalizer.push_back(read_step(step));
    spec.words = choice<PipelineSpec::Words>(from, "words", {"pattern", "blanks", "spaces", "whole"});
    spec.prefix = choice<PipelineSpec::Prefix>(from, "prefix", {"never", "first", "always"});
    const nb::object pattern = from.attr("pattern");
    spec.pattern = {choice<WordPattern::Kind>(pattern, "kind", {"gpt2", "llama3", "o200k"}),
                    field<int>(pattern, "digits") == 1 ? 1u : 3u, field<bool>(pattern, "marks_are_letters")};
    new (self)
        SharedPipeline{make_pipeline(spec, std::move(vocabulary), vectorized ? best_kernels() : plain_kernels())};
}

}  // namespace

void bind_pipelines(nb::module_& module) {
    nb::class_<SharedPipeline>(module, "Pipeline").def("__init__", init_pipeline);
    nb::class_<Vocabulary>(module, "Vocabulary")
        .def_static("unigram", read_unigram)
        .def_static("bpe", read_bpe)
        .def("get_vocab_size", [](const Vocabulary& self) { return self.tokens.size(); })
        .def_prop_ro("is_unigram", [](const Vocabulary& self) { return !self.scores.empty(); })
        .def_ro("byte_fallback", &Vocabulary::byte_fallback)
        .def_prop_ro("merges_stand_ins", merges_stand_ins)
        .def("id_to_token",
             [](const Vocabulary& self, size_t id) {
                 return id < self.tokens.size() ? std::optional(self.tokens[id]) : std::nullopt;
             })
        .def("token_to_id", [](const Vocabulary& self, std::string_view token) {
            const int32_t id = self.tokens.find(token);
            return id == Strings::kNone ? std::nullopt : std::optional(id);
        });
}

}  // namespace tokembed::python
