#include "subwords/pipeline.hpp"

#include "subwords/word_splitter.hpp"
#include "text/added_tokens.hpp"

namespace tokembed {

using WordRule = PipelineSpec::Words;
using Prefix = PipelineSpec::Prefix;

namespace {

// The word model reads a space as the sign, so a last step that makes it one is needed only by added tokens.
std::vector<NormalizerStep> without_space_sign(const PipelineSpec& spec) {
    std::vector<NormalizerStep> steps = spec.normalizer;
    const Edit* const last = steps.empty() ? nullptr : std::get_if<Edit>(&steps.back());
    const bool is_idle = spec.words == WordRule::whole || spec.words == WordRule::spaces;
    if (is_idle && last && last->literal == " " && last->content == kSpaceSignBytes) steps.pop_back();
    return steps;
}

}  // namespace

struct Pipeline {
    Pipeline(const PipelineSpec& from, std::shared_ptr<const Vocabulary> shared, const Kernels& chosen)
        : spec(from),
          vocabulary(std::move(shared)),
          kernels(chosen),
          steps(spec.normalizer, kernels),
          model(vocabulary->scores.empty()
                    ? make_bpe(*vocabulary, spec.words == WordRule::pattern ? Spelling::bytes : Spelling::space_sign)
                    : make_unigram(*vocabulary)) {
        if (const auto fewer = without_space_sign(spec); fewer.size() < spec.normalizer.size()) {
            fewer_steps.emplace(fewer, kernels);
        }
        spacing.drops_blanks = spec.words == WordRule::blanks;
        if (spec.words == WordRule::whole && model->parts) spacing = *model->parts;
        for (size_t id = 0; id < vocabulary->tokens.size(); ++id) trimmer.note(vocabulary->tokens[id], id);
    }

    bool has_parts() const { return spec.words != WordRule::whole || model->parts; }

    PipelineSpec spec;
    std::shared_ptr<const Vocabulary> vocabulary;
    const Kernels& kernels;
    Steps steps;
    std::optional<Steps> fewer_steps;
    std::unique_ptr<WordModel> model;
    Spacing spacing;
    Trimmer trimmer;
    mutable Current<WordCaches> caches;
};

namespace {

bool is_blank(uint32_t code) { return unicode::has(code, unicode::kSpace); }

AddedTokens normalized_tokens(const Steps& steps, const std::vector<AddedToken>& added) {
    const std::atomic<bool> never{false};
    Pulse pulse(nullptr, never);
    Steps::Scratch scratch;
    Utf8 form;
    std::vector<AddedTokens::Pattern> patterns;
    for (const AddedToken& token : added) {
        if (!token.normalized) continue;
        const Text text = Text::of_utf8(token.content);
        steps.normalize(text, 0, text.size, false, form, scratch, pulse);
        const std::vector<uint32_t> codes = code_points(form.text());
        if (!codes.empty()) patterns.push_back({token, codes, all_spaces(codes)});
    }
    return AddedTokens(std::move(patterns));
}

struct PipelineModel final : Model {
    PipelineModel(std::shared_ptr<const Pipeline> shared, const std::vector<AddedToken>& tokens)
        : pipeline(std::move(shared)),
          added(normalized_tokens(pipeline->steps, tokens)),
          steps(added.patterns().empty() && pipeline->fewer_steps ? *pipeline->fewer_steps : pipeline->steps),
          cuts_at_spaces(pipeline->has_parts() && steps.cuts_before_spaces(pipeline->spec.words != WordRule::pattern)),
          cuts_at_symbols(pipeline->spec.words == WordRule::pattern) {
        const auto is_gap = [](uint32_t code) { return code == ' ' || code == kSpaceSign; };
        for (const auto& [token, codes, blank] : added.patterns()) {
            std::string form;
            for (const uint32_t code : codes) append_utf8(form, code);
            firsts.add(bytes_of(form)[0]);
            form.size() > 1 ? seconds.add(bytes_of(form)[1]) : seconds.add_all();
            for (size_t i = 1; i < codes.size(); ++i) cuts_at_spaces &= !is_gap(codes[i]) || is_gap(codes[i - 1]);
            cuts_at_spaces &= !token.rstrip && !(token.single_word && is_gap(codes[0]));
            cuts_at_symbols &= form.size() == codes.size();
        }
    }

    std::unique_ptr<Splitter> splitter(Tokens& out, const Options& options, Pulse& pulse) const override;
    uint32_t units_per_token() const override { return 6; }
    bool splits_at_spaces() const override { return cuts_at_spaces && steps.ignores_start(); }
    bool can_slice(const Text& text, uint32_t at) const override {
        return text.at(at).code == ' ' && can_cut(text, at);
    }
    bool words_hold_spaces() const override { return pipeline->spec.words == WordRule::whole; }

    // True if the text before `at` gives the same tokens whatever follows text[at + 1], and the other way round.
    bool can_cut(const Text& text, uint32_t at) const {
        const char32_t here = text.at(at).code;
        if (here == ' ' ? !cuts_at_spaces : here < 0x80 || !cuts_at_symbols) return false;
        const char32_t before = steps.inert_form(text.before(at).code);
        if (here == ' ') {
            const bool is_open = before && before != kSpaceSign && !pipeline->spacing.glued.has(before);
            return is_open && at + 1 < text.size && steps.inert_form(text.at(at + 1).code);
        }
        // For text without spaces: every pattern parts a letter from the symbol after it.
        const char32_t after = steps.inert_form(here);
        return std::min(before, after) >= 0x80 && unicode::classes()[before] & unicode::kLetter &&
               !unicode::classes()[after];
    }

    std::shared_ptr<const Pipeline> pipeline;
    AddedTokens added;        // those matched in normalised text
    ByteSet firsts, seconds;  // their first two bytes
    const Steps& steps;
    bool cuts_at_spaces, cuts_at_symbols;
};

// Text that is fed waits in its source, and is read in pieces that end where no part of the pipeline looks across.
class PipelineSplitter final : public Splitter {
public:
    PipelineSplitter(const PipelineModel& model, Tokens& out, const Options& options, Pulse& pulse)
        : model_(model),
          pipeline_(*model.pipeline),
          out_(out),
          pulse_(pulse),
          split_special_(options.split_special_tokens),
          words_(*pipeline_.model, pipeline_.caches, out, pulse) {
        // Whether a stretch is the first depends on where its first character came from.
        normal_.aligned = out.aligned || (pipeline_.spec.prefix == Prefix::first && !pipeline_.spec.normalizer.empty());
    }

    void feed(const Text& text, uint32_t start, uint32_t end) override {
        if (start_ == end_) start_ = searched_ = start;
        text_ = text;
        end_ = end;
    }

    void cut(const Cut& cut) override {
        read_until(end_);
        end_stretch();
        words_.add(cut);
    }

    void flush(bool last) override {
        read_until(last ? end_ : settled_end());
        if (last) end_stretch();
        words_.flush();
    }

    void reset() override {
        start_ = end_;
        continues_ = in_stretch_ = false;
    }

    void resume() override { continues_ = in_stretch_ = true; }

    size_t backlog() const override { return 0; }

private:
    uint32_t settled_end() {
        if (start_ == end_) return start_;
        // The last character is no place to cut, since an added token may follow it.
        const uint32_t limit = text_.boundary(end_ - 1), floor = std::exchange(searched_, limit);
        for (uint32_t at = limit; at > floor && (at = text_.boundary(at - 1)) > start_;) {
            if (model_.can_cut(text_, at)) return at;
        }
        return start_;
    }

    void end_stretch() {
        end_word();
        continues_ = false;
    }

    void end_word() {
        if (std::exchange(in_stretch_, false) && pipeline_.spec.words == WordRule::whole) words_.end_word();
    }

    void read_until(uint32_t end) {
        if (end == start_) return;
        model_.steps.normalize(text_, start_, end, std::exchange(continues_, true), normal_, scratch_, pulse_);
        const Text normal = normal_.text();
        uint32_t done = 0;
        for (uint32_t at = 0; model_.added.longest() > 0 && at < normal.size; pulse_.beat(16)) {
            const uint8_t* const bytes = normal.units<Encoding::utf8>();
            at += static_cast<uint32_t>(
                pipeline_.kernels.find_pair(bytes + at, normal.size - at, model_.firsts, model_.seconds));
            if (at == normal.size) break;
            AddedMatch found;
            if (!is_continuation(bytes[at]))
                found = model_.added.match(normal, 0, done, at, normal.size, split_special_);
            at = std::max(at + 1, found.resume);
            if (!found.token) continue;
            Cut cut{found.token->id, 0, 0, Cut::Kind::word, kNoSurface};
            if (out_.aligned) {
                cut.start = normal_.origins[Utf8::kLead + found.start];
                cut.end = normal_.origins[Utf8::kLead + found.end - 1] + 1;
                cut.link = out_.add_surface(to_utf8(normal, found.start, found.end));
            }
            split(done, found.start);
            end_word();
            words_.add(cut);
            done = found.end;
        }
        split(done, normal.size);
        start_ = end;
    }

    // Splits normalised text between added tokens. It may write over that, and over the byte before it.
    void split(uint32_t start, uint32_t end) {
        if (end <= start) return;
        const PipelineSpec& spec = pipeline_.spec;
        uint8_t* bytes = normal_.bytes.data() + Utf8::kLead + start;
        uint32_t* origins = normal_.aligned ? normal_.origins.data() + Utf8::kLead + start : nullptr;
        uint32_t size = end - start;
        if (spec.words != WordRule::pattern && normal_.has_wide_spaces) size = narrow_spaces(bytes, origins, size);
        const bool is_first = origins ? *origins == 0 : start_ == 0 && start == 0;
        const bool has_prefix = spec.prefix == Prefix::always || (spec.prefix == Prefix::first && is_first);
        const bool goes_on = std::exchange(in_stretch_, true);
        // Among blanks a word is found by the byte before it, which the rest of a word only borrows.
        const bool borrows = goes_on && spec.words == WordRule::blanks && *bytes != ' ';
        if (borrows || (!goes_on && has_prefix && *bytes != ' ')) {
            *--bytes = ' ';
            ++size;
            if (origins) --origins, origins[0] = origins[1];
        }

        const size_t room = size + kSlack;
        uint32_t* const starts = positions_.spare(spec.words == WordRule::pattern ? room : 2 * room);
        uint32_t* ends = starts + 1;
        size_t count = 1;
        auto kind = spec.words == WordRule::whole ? Words::Kind::one_word : Words::Kind::words;
        if (spec.words == WordRule::pattern) {
            uint8_t* const classes = classes_.spare(kLookBack + room + kSlack) + kLookBack;
            count = pipeline_.kernels.find_pattern_words(spec.pattern, bytes, size, classes, starts);
        } else if (pipeline_.has_parts()) {
            Spacing spacing = pipeline_.spacing;
            // Words repeat far more often without their punctuation, above all in source code.
            if (pipeline_.model->loosely_apart && size <= WordModel::kMostForLooseParts) {
                spacing.apart = *pipeline_.model->loosely_apart;
                kind = Words::Kind::parts;
            }
            count = pipeline_.kernels.find_spaced_words(spacing, bytes, size, starts, ends = starts + room);
        } else {
            *starts = 0;
            *ends = size;
        }
        if (spec.words == WordRule::blanks) lend_spaces(bytes, out_.aligned ? origins : nullptr, size);
        if (borrows && count > 0 && *starts == 0) *starts = 1;
        words_.add({bytes, origins, starts, ends, count, kind});
    }

    // Dropped whitespace lends each word a byte for its space, which has the place of the word's first character.
    static void lend_spaces(uint8_t* __restrict bytes, uint32_t* __restrict origins, size_t size) {
        const auto is_gap = [](uint8_t byte) { return (byte == ' ') | (static_cast<uint8_t>(byte - 9) <= 4); };
        for (size_t at = 0; origins && at + 1 < size; ++at) {
            const uint32_t own = origins[at], next = origins[at + 1];
            origins[at] = is_gap(bytes[at]) ? next : own;
        }
        for (size_t at = 0; at < size; ++at)
            bytes[at] = (is_gap(bytes[at]) | (bytes[at] == kWrittenSign)) ? ' ' : bytes[at];
    }

    // Gives the space sign one byte, and so too whitespace if that is to be dropped.
    uint32_t narrow_spaces(uint8_t* bytes, uint32_t* origins, uint32_t size) const {
        const bool drops = pipeline_.spacing.drops_blanks;
        uint32_t kept = 0;
        for (uint32_t at = 0; at < size; ++kept) {
            const Char c = bytes[at] < 0xC0 ? Char{0, 1} : read_utf8(bytes + at, size - at);
            const bool narrows = c.code == kSpaceSign || (drops && is_blank(c.code));
            bytes[kept] = !narrows ? bytes[at] : drops && c.code == kSpaceSign ? kWrittenSign : ' ';
            if (origins) origins[kept] = origins[at];
            at += narrows ? c.width : 1;
        }
        return kept;
    }

    const PipelineModel& model_;
    const Pipeline& pipeline_;
    Tokens& out_;
    Pulse& pulse_;
    const bool split_special_;
    WordSplitter words_;
    Utf8 normal_;
    Steps::Scratch scratch_;
    Buffer<uint32_t> positions_;
    Buffer<uint8_t> classes_;

    Text text_;
    uint32_t start_ = 0, end_ = 0;  // what waits
    uint32_t searched_ = 0;         // it has no place to cut before this
    bool continues_ = false;        // the normaliser has had text since the last raw added token
    bool in_stretch_ = false;       // and the word finder, since the last of either kind
};

std::unique_ptr<Splitter> PipelineModel::splitter(Tokens& out, const Options& options, Pulse& pulse) const {
    return std::make_unique<PipelineSplitter>(*this, out, options, pulse);
}

}  // namespace

std::shared_ptr<const Pipeline> make_pipeline(const PipelineSpec& spec, std::shared_ptr<const Vocabulary> vocabulary,
                                              const Kernels& kernels) {
    return std::make_shared<Pipeline>(spec, std::move(vocabulary), kernels);
}

const Trimmer& trimmer_of(const Pipeline& pipeline) { return pipeline.trimmer; }

std::unique_ptr<Model> make_pipeline_model(std::shared_ptr<const Pipeline> pipeline,
                                           const std::vector<AddedToken>& added) {
    return std::make_unique<PipelineModel>(std::move(pipeline), added);
}

}  // namespace tokembed
