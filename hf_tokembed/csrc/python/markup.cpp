#include "markup.hpp"

#include <array>
#include <set>

namespace tokembed::python {

nb::object to_string(std::u32string_view text) {
    return owned(PyUnicode_FromKindAndData(PyUnicode_4BYTE_KIND, text.data(), static_cast<Py_ssize_t>(text.size())));
}

PlainText plain_text(const Engine& engine, const Inputs& inputs, size_t sample, size_t text, const Options& options) {
    const Host host{1, raise_pending_signal};
    const std::atomic<bool> never{false};
    Pulse pulse(&host, never);
    if (sample % 256 == 255) raise_pending_signal();
    try {
        return remove_markup(engine, inputs.source(sample, text), options, pulse);
    } catch (InputError& error) {
        error.row = static_cast<int64_t>(sample);
        throw;
    }
}

nb::list read_markup(const Engine& engine, const Inputs& inputs, const Options& options) {
    nb::list rows;
    for (size_t sample = 0; sample < inputs.size(); ++sample) {
        const PlainText plain = plain_text(engine, inputs, sample, 0, options);
        const Text& text = *inputs.source(sample, 0).texts;
        Ruler ruler(text, false);
        std::vector<std::array<uint32_t, 5>> found(plain.spans);
        for (size_t i = 0; i < plain.edges.size(); ++i) {
            const Edge& edge = plain.edges[i];
            const bool at_end = edge.kind == Edge::Kind::added_closer;
            std::array<uint32_t, 5>& span = found[edge.span];
            span[!edge.opens()] = at_end ? static_cast<uint32_t>(plain.texts[0].size()) : plain.positions[i];
            span[edge.opens() ? 2 : 3] = ruler.measure(at_end ? text.size : edge.opens() ? edge.end : edge.start);
            span[4] = edge.tag;
        }
        nb::list spans;
        for (const auto& span : found) {
            const std::string& name = engine.spec.tags[span[4]].name;
            spans.append(nb::make_tuple(span[0], span[1], span[2], span[3], nb::str(name.data(), name.size())));
        }
        rows.append(nb::make_tuple(to_string(plain.texts[0]), spans));
    }
    return rows;
}

nb::tuple markup_names(const Inputs& inputs) {
    std::set<std::string> names[2];
    for (const Text& text : inputs.columns[0].texts) {
        for_each_markup(text, [&](const std::string& name, const Markup& markup) {
            if (markup.opens) names[0].insert(name);
            if (markup.closes) names[1].insert(name);
        });
    }
    nb::set sets[2];
    for (const int i : {0, 1}) {
        for (const std::string& name : names[i]) sets[i].add(nb::str(name.data(), name.size()));
    }
    return nb::make_tuple(sets[0], sets[1]);
}

}  // namespace tokembed::python
