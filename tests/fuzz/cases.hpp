// Turns a fuzzer's bytes into tokenizers, texts and options.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "engine.hpp"
#include "inputs.hpp"
#include "subwords/pipeline.hpp"

// Each target defines this. libFuzzer or driver.cpp calls it.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

namespace tokembed::fuzz {

// Reads a byte for each choice, and zeros once they run out.
class Choices {
public:
    Choices(const uint8_t* data, size_t size) : rest_(reinterpret_cast<const char*>(data), size) {}

    bool empty() const { return rest_.empty(); }
    uint32_t below(size_t limit) {
        return empty() ? 0 : static_cast<uint8_t>(take(1)[0]) % static_cast<uint32_t>(limit);
    }
    bool flag() { return below(2); }
    bool rarely() { return below(8) == 7; }

    template <class Items>
    const auto& among(const Items& items) {
        return items[below(std::size(items))];
    }

    std::string_view take(size_t count) {
        const std::string_view taken = rest_.substr(0, count);
        rest_.remove_prefix(taken.size());
        return taken;
    }

    // Choices to be made after a text has used up all the others.
    Choices set_aside(size_t count) {
        const std::string_view taken = take(count);
        return {reinterpret_cast<const uint8_t*>(taken.data()), taken.size()};
    }

private:
    std::string_view rest_;
};

// Ids that no text token has. The tag at index i opens with kFirstTag + 2 * i, and closes with the next id.
constexpr int32_t kPad = 0, kFirstTag = 1000;
constexpr const char* kTagNames[] = {"b", "B", "PER", "σé"};

// One tokenizer, compiled twice.
struct Subject {
    Engine plain, vector;
};

// One of a fixed set of tokenizers, kept between inputs since each takes milliseconds to compile.
Subject& choose_subject(Choices& choices, bool with_tags);

std::string sound_character_map();
// Its tokens are runs of `parts`.
std::shared_ptr<Vocabulary> make_vocabulary(uint32_t seed, Spelling spelling, bool is_unigram,
                                            const std::vector<std::string_view>& parts);
std::shared_ptr<const Pipeline> make_up_pipeline(uint32_t seed, const std::vector<std::string_view>& parts,
                                                 const Kernels& kernels);

// Text rich in what the core treats specially, up to `parts` pieces of it. `markup` adds tags, whole and broken.
std::u32string choose_text(Choices& choices, size_t parts, bool markup);
std::vector<CharSpan> choose_spans(Choices& choices, size_t length);

// Options that keep every token.
Options choose_reading(Choices& choices);

// A text in an allocation of exactly its size, so that the address sanitizer sees a read past either end.
class Stored {
public:
    explicit Stored(std::string_view bytes, Encoding encoding = Encoding::utf8);
    // In `encoding`, or the next wider one that holds it.
    Stored(const std::u32string& text, Encoding encoding);

    Text text;

private:
    std::unique_ptr<char[]> bytes_;
};

// One call's texts. `inputs` points into `stored`.
struct Call {
    void add(int side, Stored text) { inputs.columns[side].texts.push_back(stored.emplace_back(std::move(text)).text); }
    // Gives the next sample these spans.
    static void add_spans(SpanTable& table, const std::vector<CharSpan>& spans);

    Inputs inputs;
    std::vector<Stored> stored;
};

Call call_of(Stored text);

}  // namespace tokembed::fuzz
