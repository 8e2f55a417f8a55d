// The extension module. hf_tokembed/_core.pyi describes it.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "encoded.hpp"
#include "lists.hpp"
#include "lookups.hpp"
#include "markup.hpp"
#include "pieces/decoder.hpp"
#include "pipelines.hpp"
#include "trace.hpp"

namespace tokembed::python {
namespace {

using namespace nb::literals;

int32_t checked_id(nb::handle id) {
    const auto value = nb::cast<int64_t>(id);
    if (value < 0 || value >= kIdLimit) {
        throw InputError("The id " + std::to_string(value) + " is out of range. Use ids from 0 to " +
                         std::to_string(kIdLimit - 1) + ".");
    }
    return static_cast<int32_t>(value);
}

std::vector<Entry> read_entries(nb::handle items) {
    std::vector<Entry> entries;
    entries.reserve(nb::len_hint(items));
    for (nb::handle item : items) entries.push_back({nb::cast<std::string>(item[0]), checked_id(item[1])});
    return entries;
}

Layout read_layout(nb::handle slots, bool pair, bool special_tokens) {
    Layout layout;
    int seen[2] = {0, 0};
    for (nb::handle slot : slots) {
        const auto side = field<std::optional<bool>>(slot, "is_second");
        if (side) ++seen[*side];
        if (!side && !special_tokens) continue;
        layout.push_back({side ? *side : Slot::kSpecial, checked_id(slot.attr("id")), field<int32_t>(slot, "type"),
                          field<int32_t>(slot, special_tokens ? "overflow_type" : "bare_overflow_type")});
    }
    if (seen[0] != 1 || seen[1] != int{pair}) throw nb::value_error("A layout holds each of its texts once.");
    return layout;
}

EngineSpec read_spec(nb::handle from, nb::handle vocabulary, std::tuple<bool, uint32_t, uint32_t> tuning,
                     bool tags_split_tokens) {
    EngineSpec spec;
    if (nb::isinstance<SharedPipeline>(vocabulary)) {
        spec.pipeline = nb::inst_ptr<SharedPipeline>(vocabulary)->pipeline;
    } else {
        spec.vocabulary = read_entries(vocabulary);
    }
    const nb::object model = from.attr("model");
    if (nb::hasattr(model, "prefix")) {
        spec.word_piece = WordPieceSpec{
            {field<bool>(model, "clean_text"), field<bool>(model, "pad_chinese"), field<bool>(model, "strips_accents"),
             field<bool>(model, "lower_case"), field<bool>(model, "lowers_first")},
            field<std::string>(model, "prefix"),
            field<uint64_t>(model, "max_word_length"),
            checked_id(from.attr("unknown_id")),
            tags_split_tokens};
    } else if (nb::hasattr(model, "on_unknown")) {
        spec.characters =
            CharacterSpec{choice<CharacterSpec::OnUnknown>(model, "on_unknown", {"error", "unk", "random"}),
                          checked_id(from.attr("unknown_id")), field<uint64_t>(model, "seed")};
    }
    for (nb::handle token : from.attr("matched_tokens")) {
        const auto [content, id, single_word, lstrip, rstrip, normalized, special] =
            nb::cast<std::tuple<std::string, nb::object, bool, bool, bool, bool, bool>>(token);
        spec.added_tokens.push_back({content, checked_id(id), single_word, lstrip, rstrip, normalized, special});
    }
    for (nb::handle tag : from.attr("tags")) {
        spec.tags.push_back(
            {field<std::string>(tag, "name"), checked_id(tag.attr("opener")), checked_id(tag.attr("closer"))});
    }
    const nb::object layout = from.attr("template");
    for (const bool pair : {false, true}) {
        for (const bool special : {false, true})
            spec.layouts[pair][special] = read_layout(layout.attr(pair ? "pair" : "single"), pair, special);
    }
    spec.trim_offsets = field<bool>(layout, "trim_offsets");
    spec.keep_first_space = spec.trim_offsets && field<bool>(layout, "keep_first_space");
    spec.tuning = {std::get<0>(tuning), std::max(1u, std::get<1>(tuning)), std::max(1u, std::get<2>(tuning))};
    return spec;
}

// An engine that only reads markup.
Engine* of_tags(const std::vector<std::string>& names) {
    EngineSpec spec;
    for (const std::string& name : names) spec.tags.push_back({name, 0, 0});
    return new Engine(std::move(spec));
}

Options read_options(nb::handle from) {
    Options options;
    options.special_tokens = field<bool>(from, "add_special_tokens");
    options.split_special_tokens = field<bool>(from, "split_special_tokens");
    options.truncation = choice<Truncation>(
        from, "truncation", {"do_not_truncate", "longest_first", "only_first", "only_second", "only_segment"});
    options.cut_segment = field<int64_t>(from, "cut_segment");
    options.max_length = field<uint64_t>(from, "max_length");
    options.truncate_left = field<bool>(from, "truncate_left");
    options.overflow = field<bool>(from, "overflow");
    options.stride = field<uint64_t>(from, "stride");
    options.padding = choice<Padding>(from, "padding", {"do_not_pad", "longest", "max_length"});
    options.pad_multiple = field<uint64_t>(from, "pad_multiple");
    options.pad_left = field<bool>(from, "pad_left");
    options.pad_id = checked_id(from.attr("pad_id"));
    options.pad_type = field<int32_t>(from, "pad_type");
    options.tag_tokens = field<bool>(from, "tag_tokens");
    options.pad_spans = field<bool>(from, "pad_spans");
    options.bad_tags = choice<BadTags>(from, "on_bad_tags", {"error", "repair", "keep"});
    options.separator_id = field<int32_t>(from, "separator_id");
    options.separator_count = std::max(1u, field<uint32_t>(from, "separator_count"));
    options.label_all_tokens = field<bool>(from, "label_all_tokens");
    options.longest_label_wins = field<bool>(from, "longest_label_wins");
    options.aligned = field<bool>(from, "aligned");
    options.byte_offsets = field<bool>(from, "byte_offsets");
    return options;
}

Joining read_joining(nb::handle from) {
    return {field<std::string>(from, "separator"), field<std::optional<std::string>>(from, "prefix"),
            field<bool>(from, "cleanup")};
}

nb::list decode(const Decoder& decoder, nb::handle row_starts, nb::handle values, bool skip_special, bool skip_tags,
                std::optional<int64_t> stop_id) {
    const Bytes start_bytes(row_starts), value_bytes(values);
    const size_t bounds = start_bytes.count<int64_t>(), count = value_bytes.count<int64_t>();
    const int64_t* starts = start_bytes.as<int64_t>(bounds);
    const int64_t* ids = value_bytes.as<int64_t>(count);
    nb::list texts;
    Buffer<char> text;
    for (size_t row = 0; row + 1 < bounds; ++row) {
        const auto start = static_cast<size_t>(starts[row]), end = static_cast<size_t>(starts[row + 1]);
        if (start > end || end > count) throw nb::index_error("A row lies outside the ids.");
        bool is_whole;
        try {
            is_whole = decoder.decode(ids + start, end - start,
                                      (skip_special ? kSkipSpecial : 0u) | (skip_tags ? kSkipTags : 0u), stop_id, text);
        } catch (InputError& error) {
            error.row = static_cast<int64_t>(row);
            throw;
        }
        const auto size = static_cast<Py_ssize_t>(text.size());
        texts.append(is_whole ? owned(PyUnicode_DecodeUTF8(size ? text.data() : "", size, "replace")) : nb::none());
        if (row % 64 == 63 || end - start > kNumbersPerStep / 64) raise_pending_signal();
    }
    return texts;
}

void translate(const std::exception_ptr& thrown, void*) {
    try {
        std::rethrow_exception(thrown);
    } catch (const InputError& error) {
        set_error(PyExc_ValueError, error.message, error.row);
    }
}

}  // namespace

NB_MODULE(_core, module) {
    nb::set_leak_warnings(false);  // tokenizers that other libraries cache outlive the interpreter
    nb::register_exception_translator(translate);

    module.def("flatten", flatten, "rows"_a.none());
    module.def("markup_names",
               [](nb::handle texts) { return markup_names(Texts(texts, nb::none(), false, nb::none()).inputs); });
    module.def("available_threads", available_threads);
    module.def("join", [](const std::vector<std::string>& tokens, nb::handle rules) {
        const Joining joining = read_joining(rules);
        std::string text;
        for (size_t i = 0; i < tokens.size(); ++i) text += joined_form(tokens[i], i == 0, joining);
        return text;
    });

    bind_lookups(module);
    bind_pipelines(module);
    bind_traces(module);

    nb::class_<Options>(module, "Options").def("__init__", [](Options* self, nb::handle from) {
        new (self) Options(read_options(from));
    });

    nb::class_<Engine>(module, "Engine")
        .def("__init__",
             [](Engine* self, nb::handle spec, nb::handle vocabulary, std::tuple<bool, uint32_t, uint32_t> tuning,
                bool tags_split_tokens) {
                 const Engine* earlier =
                     nb::isinstance<Engine>(vocabulary) ? nb::inst_ptr<Engine>(vocabulary) : nullptr;
                 new (self)
                     Engine(read_spec(spec, earlier ? nb::tuple() : vocabulary, tuning, tags_split_tokens), earlier);
             })
        .def_static("of_tags", of_tags)
        .def_prop_ro("kernels", [](const Engine& self) { return self.kernels.name; })
        .def(
            "encode",
            [](nb::pointer_and_handle<Engine> self, nb::handle first, nb::handle second, const Options& options,
               bool words, nb::handle extras, nb::object library) {
                return Encoded(nb::borrow(self.h), std::make_shared<Texts>(first, second, words, extras), options,
                               Library(std::move(library)));
            },
            "first"_a, "second"_a.none(), "options"_a, "split_into_words"_a, "extras"_a.none(), "library"_a.none())
        .def("read_markup", [](const Engine& self, nb::handle texts, const std::string& on_bad_tags) {
            Options options;
            options.bad_tags = on_bad_tags == "error" ? BadTags::error : BadTags::repair;
            return read_markup(self, Texts(texts, nb::none(), false, nb::none()).inputs, options);
        });

    nb::class_<Encoded>(module, "Encoded")
        .def("__len__", [](const Encoded& self) { return self.batch().rows.size(); })
        .def_prop_ro("longest", [](const Encoded& self) { return self.batch().longest; })
        .def_prop_ro("shortest", [](const Encoded& self) { return self.batch().shortest; })
        .def_prop_ro("is_aligned", [](const Encoded& self) { return self.batch().options.aligned; })
        .def_prop_ro("has_overflow", [](const Encoded& self) { return self.batch().options.overflow; })
        .def_prop_ro("has_byte_offsets", [](const Encoded& self) { return self.batch().options.byte_offsets; })
        .def_prop_ro("has_surfaces",
                     [](const Encoded& self) {
                         return self.batch().options.surfaces ||
                                (self.batch().engine->model && self.batch().options.aligned);
                     })
        .def("sequences",
             [](const Encoded& self, size_t sample) {
                 return sample < self.inputs().size() ? self.inputs().sequences(sample) : 1;
             })
        .def("text_counts",
             [](const Encoded& self) {
                 std::vector<int32_t> counts(self.batch().rows.size());
                 for (size_t i = 0; i < counts.size(); ++i)
                     counts[i] = static_cast<int32_t>(self.inputs().sequences(self.batch().rows[i].sample));
                 return nb::bytes(counts.data(), counts.size() * sizeof(int32_t));
             })
        .def("tags", &Encoded::tags)
        .def("words", &Encoded::words, "splits_unspaced"_a)
        .def("target_ranges", &Encoded::target_ranges)
        .def("aligned", &Encoded::aligned, "overflow"_a)
        .def("lists", &Encoded::lists)
        .def("first_row_lists", &Encoded::first_row_lists)
        .def("row", &Encoded::row)
        .def("surfaces", &Encoded::surfaces)
        .def("texts", &Encoded::texts)
        .def("total_items", &Encoded::total_items)
        .def("write", &Encoded::write)
        .def("write_row_starts", &Encoded::write_row_starts);

    nb::class_<Decoder>(module, "Decoder")
        .def("__init__",
             [](Decoder* self, nb::handle entries, size_t size, const std::vector<int32_t>& special_ids,
                const std::vector<int32_t>& tag_ids, nb::handle rules, bool as_library) {
                 Joining joining = read_joining(rules);
                 joining.as_library = as_library;
                 new (self) Decoder(read_entries(entries), size, special_ids, tag_ids, joining);
             })
        .def_static(
            "of_pieces",
            [](const Vocabulary& vocabulary, nb::handle added, size_t size, const std::vector<int32_t>& special_ids,
               const std::vector<int32_t>& tag_ids, nb::handle reading) {
                std::vector<Entry> entries;
                for (size_t id = 0; id < vocabulary.tokens.size(); ++id)
                    entries.push_back({std::string(vocabulary.tokens[id]), static_cast<int32_t>(id)});
                for (Entry& entry : read_entries(added)) entries.push_back(std::move(entry));
                Joining joining;
                joining.reading =
                    choice<Joining::Reading>(reading, "kind", {"plain", "bytes", "signs", "signs_and_bytes"});
                joining.drops_first_space = field<bool>(reading, "drops_first_space");
                joining.as_library = true;
                return Decoder(entries, size, special_ids, tag_ids, joining);
            })
        .def("decode", decode, "row_starts"_a, "ids"_a, "skip_special"_a, "skip_tags"_a, "stop_id"_a.none());
}

}  // namespace tokembed::python
