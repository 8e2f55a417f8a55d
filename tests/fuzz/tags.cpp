// The tag scanner: it agrees with a plain reading of the syntax, and tags never disturb the text around them.
#include "results.hpp"

using namespace tokembed;
using namespace tokembed::fuzz;

namespace {

constexpr std::u32string_view kBlanks = U" \t\n\v\f\r";

std::optional<uint32_t> tag_named(std::u32string name) {
    if (name == U"b" || name == U"B") return name == U"B";
    for (char32_t& code : name) {
        const size_t capital = std::u32string_view(U"PERΣςÉ").find(code);
        if (capital != name.npos) code = U"perσσé"[capital];
    }
    if (name == U"per") return 2;
    return name == U"σé" ? std::optional<uint32_t>(3) : std::nullopt;
}

std::optional<Markup> markup_at(const std::u32string& text, size_t start) {
    const bool closer = text.compare(start, 2, U"</") == 0;
    const size_t name = start + 1 + closer;
    size_t at = text.find_first_of(std::u32string(kBlanks) + U"/>", name);
    const std::optional<uint32_t> tag = at == text.npos ? std::nullopt : tag_named(text.substr(name, at - name));
    if (!tag || (text[at] == '/' && text[at + 1] != '>')) return std::nullopt;
    at = closer ? text.find_first_not_of(kBlanks, at) : text.find_first_of(U"<>\"'", at);
    while (!closer && at != text.npos && (text[at] == '"' || text[at] == '\'')) {
        at = text.find(text[at], at + 1);
        if (at != text.npos) at = text.find_first_of(U"<>\"'", at + 1);
    }
    if (at == text.npos || text[at] != '>') return std::nullopt;
    return Markup{*tag, static_cast<uint32_t>(at + 1), !closer, closer || text[at - 1] == '/'};
}

// The text's tag ids in order, and the text that is left.
std::pair<Numbers, std::u32string> take_out_tags(const std::u32string& text) {
    Numbers ids;
    std::u32string rest;
    for (size_t at = 0; at < text.size();) {
        const std::optional<Markup> markup = text[at] == '<' ? markup_at(text, at) : std::nullopt;
        if (markup && markup->opens) ids.push_back(kFirstTag + 2 * markup->tag);
        if (markup && markup->closes) ids.push_back(kFirstTag + 2 * markup->tag + 1);
        if (!markup) rest += text[at];
        at = markup ? markup->end : at + 1;
    }
    return {ids, rest};
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    Choices choices(data, size);
    Subject& subject = choose_subject(choices, true);
    Options options = choose_reading(choices);
    options.split_special_tokens = false;
    Choices settings = choices.set_aside(24);
    const bool has_spans = settings.below(4) == 3;
    const std::u32string text = choose_text(choices, size, true);

    Call wide = call_of(Stored(text, Encoding::ucs4));
    Call other = call_of(Stored(text, static_cast<Encoding>(settings.below(4))));
    if (has_spans) Call::add_spans(wide.inputs.tags, choose_spans(settings, text.size()));
    other.inputs.tags = wide.inputs.tags;
    const Result result = run_plainly(subject, wide.inputs, options);
    CHECK(run_tuned(subject, other.inputs, options, settings) == result);
    if (!result.error.empty()) return 0;

    const Written& row = result.rows[0];
    Numbers found;
    std::copy_if(row[Column::ids].begin(), row[Column::ids].end(), std::back_inserter(found), is_tag);
    const auto [written, rest] = take_out_tags(text);
    if (has_spans || options.bad_tags != BadTags::keep) covered_tokens(row, 0);
    if (options.tag_tokens) {
        if (has_spans) CHECK(found.size() == 2 * wide.inputs.tags.spans.size());
        if (has_spans || options.bad_tags == BadTags::repair) return 0;
        // With BPE and Unigram, tags that share a token change places so that they nest.
        const bool may_move = subject.plain.spec.pipeline != nullptr;
        CHECK(may_move ? std::is_permutation(found.begin(), found.end(), written.begin(), written.end())
                       : found == written);
        return 0;
    }
    // Markup still parts an added token in two, or ends a run of marks, so only text that has neither is compared.
    const bool is_ascii =
        std::all_of(rest.begin(), rest.end(), [](char32_t code) { return code < 0x80 && code != '['; });
    if (!has_spans && (!is_ascii || subject.plain.spec.added_tokens.size() > 1)) return 0;
    // Where an opener and a closer meet, the text is parted.
    const std::atomic<bool> never{false};
    Pulse pulse(nullptr, never);
    if (remove_markup(subject.plain, wide.inputs.source(0, 0), options, pulse).parts().size() > 1) return 0;
    Call untagged = call_of(Stored(has_spans ? text : rest, Encoding::ucs4));
    Call::add_spans(untagged.inputs.tags, {});
    CHECK(run_plainly(subject, untagged.inputs, options).rows.at(0)[Column::ids] == row[Column::ids]);
    return 0;
}
