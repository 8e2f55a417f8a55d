"""A `TaggedTokenizer` in the core: which pipelines get there, and that the route never changes a result."""

import json
import pickle
import random
import struct

import differential
import pipelines
import pyarrow as pa
import pytest
import tokenizers
from tokenizers import Regex, models, normalizers, pre_tokenizers, processors
from transformers import TokenizersBackend

import hf_tokembed as te
from hf_tokembed import _core
from hf_tokembed.tokenization.base import compiled_of
from hf_tokembed.tokenization.engine.compiled import Compiled
from hf_tokembed.tokenization.engine.pipeline import Pipeline, Step

PROSE = [
    "The quick brown fox doesn't jump over 12,345 lazy dogs; it's ``asleep''.",
    "def f(x):\n        return x  # Größe, naïve café\r\n",
    "中文分词很难。Привет, мир! สวัสดีครับ नमस्ते 한국어 😀",
]


def loaded(name):
    return pipelines.known_tokenizer(name, PROSE * 3, 400)


def small(model=None, splitter=None):
    tokenizer = tokenizers.Tokenizer(
        model or models.BPE({"▁": 0, "a": 1, "aa": 2, "▁aa": 3}, [("a", "a"), ("▁", "aa")])
    )
    tokenizer.pre_tokenizer = splitter or pre_tokenizers.Metaspace()
    return tokenizer


@pytest.mark.parametrize("name", [*pipelines.HUB, *pipelines.TRAINED, "google-bert/bert-base-uncased"])
def test_known_tokenizers_run_in_the_core_and_equal_stock(name):
    stock, rng = loaded(name), random.Random(name)
    ours = te.TaggedTokenizer(stock)
    assert ours.is_native
    codes = [chr(code) for code in rng.sample([*range(0x20, 0xD800), *range(0xE000, 0x20000)], 3000)]
    texts = [*PROSE, *(pipelines.random_text(rng) for _ in range(200)), *map("a{0} {0}1".format, codes)]
    found, expected = (tok(texts, return_offsets_mapping=True) for tok in (ours, stock))
    # Stock's offsets are too low after a control character that SentencePiece drops from the start.
    for row in (row for row, text in enumerate(texts) if "\x04" not in text):
        assert (found[row].offsets, found[row].tokens) == (expected[row].offsets, expected[row].tokens), texts[row]
    assert [row.word_ids for row in found.encodings] == [row.word_ids for row in expected.encodings]
    assert ours.encode_arrow(pa.array(texts))["input_ids"].to_pylist() == found["input_ids"] == expected["input_ids"]
    assert ours.batch_decode(found["input_ids"]) == stock.batch_decode(found["input_ids"])


@pytest.mark.parametrize("family", pipelines.FAMILIES)
def test_random_vocabularies_texts_and_options_equal_stock(family):
    assert pipelines.run(750, family, [family])["equal"] > 250


@pytest.mark.parametrize("family", pipelines.FAMILIES)
def test_tags_spans_and_segments_are_the_same_on_both_routes(family, monkeypatch):
    monkeypatch.setattr(Compiled, "tuning", Compiled.tuning)
    compared = 0
    for seed in range(20):
        rng = random.Random(f"{family} {seed}")
        native, _, parts = pipelines.random_tokenizers(rng, family)
        native.add_tags(["A", "B"])
        assert native.is_native
        with monkeypatch.context() as patch:
            patch.setattr(Compiled, "runs_pipelines", False)
            library = pickle.loads(pickle.dumps(native))
            assert not library.is_native
        for _ in range(20):
            options = random_call(rng, [*parts, *["<A>", "</A>", "<B x='1'>", "</B>", "</A><B>", "<A/>"] * 15])
            found, expected = (differential.attempt(tok, (), options, ValueError) for tok in (native, library))
            assert repr(found) == repr(expected), options
            if not isinstance(found, ValueError):
                assert [(row.tokens, row.word_ids) for row in found.encodings] == [
                    (row.tokens, row.word_ids) for row in expected.encodings
                ], options
                skips = {"skip_tags": rng.random() < 0.5, "skip_special_tokens": rng.random() < 0.5}
                assert native.decode(found["input_ids"], **skips) == library.decode(found["input_ids"], **skips)
                compared += 1
    assert compared > 200


@pytest.mark.parametrize("family", pipelines.FAMILIES)
def test_a_tagged_text_that_is_read_in_part_is_cut_as_if_read_whole(family, monkeypatch):
    monkeypatch.setattr(Compiled, "tuning", Compiled.tuning)
    for seed in range(15):
        rng = random.Random(f"{family} {seed}")
        ours, _, parts = pipelines.random_tokenizers(rng, family)
        ours.add_tags(["A", "B"])
        ours.truncation_side = "right"
        parts = [*rng.sample(parts, 12), " " * 9, "<A>", "</A>", "<B>", "</B>", "</A><B>", "<B></B></A>"]
        texts = ["".join(rng.choices(parts, k=60)) for _ in range(40)]
        options = {"truncation": True, "max_length": rng.randint(12, 30), "return_offsets_mapping": True}
        options |= {"on_bad_tags": rng.choice(["repair", "keep"]), "tag_tokens": rng.random() < 0.7}
        with monkeypatch.context() as patch:
            patch.setattr(Compiled, "runs_pipelines", False)
            expected = pickle.loads(pickle.dumps(ours))(texts, **options)
        assert dict(ours(texts, **options)) == dict(expected), seed
    with pytest.raises(ValueError, match="</A>"):
        ours("a b " * 500 + "</A>", truncation=True, max_length=12)


def random_call(rng, parts):
    texts = [pipelines.random_text(rng, parts)[:80] for _ in range(3)]
    spans = [(*sorted(rng.choices(range(len(texts[0]) + 1), k=2)), "A")]
    inputs = [
        {"text": texts[0]},
        {"text": texts[0], "text_pair": texts[1]},
        {"text": texts, "is_split_into_words": True},
        {"segments": texts},
        {"text": texts[0], "char_spans": spans},
        {"text": texts[0], "label_spans": spans, "label2id": {"O": 0, "B-A": 1, "I-A": 2}},
    ]
    cut = {"truncation": True, "max_length": rng.randint(12, 30), "return_overflowing_tokens": rng.random() < 0.5}
    options = {"tag_tokens": rng.random() < 0.5, "on_bad_tags": rng.choice(["repair", "repair", "keep", "error"])}
    return rng.choice(inputs) | rng.choice([{}, cut]) | options | {"return_offsets_mapping": rng.random() < 0.7}


@pytest.mark.parametrize("family", pipelines.FAMILIES)
def test_one_long_text_is_the_same_in_slices_on_several_threads(family, monkeypatch, tune):
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "true")
    for seed in range(25):
        rng = random.Random(f"{family} {seed}")
        backend, parts = pipelines.random_pipeline(rng, family)
        backend.add_tokens(added := pipelines.random_added_tokens(rng, backend)[:1])
        parts = [*parts, *["a b"] * 30, *[token.content for token in added] * 30]
        text = "".join(rng.choices(parts, k=1500))
        tune(chunk=16, block=2)
        ours, expected = te.TaggedTokenizer(backend), backend.encode(text)
        found = ours(text, return_offsets_mapping=True)
        assert ours(text)["input_ids"] == found["input_ids"] == expected.ids
        assert (found["offset_mapping"], found.word_ids()) == (expected.offsets, expected.word_ids)


@pytest.mark.parametrize("family", pipelines.FAMILIES)
def test_short_texts_that_are_split_together_keep_their_own_tokens_offsets_and_words(family):
    for seed in range(6):
        rng = random.Random(f"{family} {seed}")
        backend, parts = pipelines.random_pipeline(rng, family)
        backend.add_tokens(added := pipelines.random_added_tokens(rng, backend)[:1])
        parts = [*parts, *[" a", "!a"] * len(parts), *[token.content for token in added]]
        # The last has more words than are looked up at once.
        texts = ["".join(rng.choices(parts, k=rng.choice([0, 1, 3, 9, 40]))) for _ in range(300)] + ["a! " * 5000]
        ours = te.TaggedTokenizer(backend)
        for options in ({}, {"truncation": True, "max_length": 12}):
            options |= {"return_offsets_mapping": True}
            found, alone = ours(texts, **options), [ours(text, **options) for text in texts]
            table = ours.encode_arrow(pa.array(texts), **options)
            for name in ("input_ids", "offset_mapping"):
                assert found[name] == [row[name] for row in alone], seed
            assert table["offset_mapping"].to_pylist() == [list(map(list, row)) for row in found["offset_mapping"]]
            assert [row.word_ids for row in found.encodings] == [row.word_ids() for row in alone], seed
        assert ours(texts)["input_ids"] == [row.ids for row in backend.encode_batch(texts)], seed


@pytest.mark.parametrize("family", pipelines.FAMILIES)
@pytest.mark.parametrize("unit", ["a", "1", " ", "\n ", "中", "e\u0301\u0323", "\u0301", "'s"])
def test_one_enormous_word_equals_stock(family, unit):
    backend, _ = pipelines.random_pipeline(random.Random(unit), family)
    text = unit * 5000
    found, expected = te.TaggedTokenizer(backend)(text, return_offsets_mapping=True), backend.encode(text)
    assert (found["input_ids"], found["offset_mapping"]) == (expected.ids, expected.offsets)


def test_words_end_as_in_stock_at_the_edges_of_the_chinese_block():
    splitter = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend = small(models.BPE({token: id for id, token in enumerate(sorted(splitter.alphabet()))}, []), splitter)
    codes = [0x3FFF, 0x4DBF, 0x4DC0, 0x4DFF, 0x4E00, 0x4FFF, 0x5000, 0x9FFF, 0xA000, 0xA490]
    texts = [f"{'a' * lead}{chr(code)}中!{chr(code)}" for code in codes for lead in range(66)]
    ours = te.TaggedTokenizer(backend)
    assert ours.is_native
    assert [row.word_ids for row in ours(texts).encodings] == [row.word_ids for row in backend.encode_batch(texts)]


def test_results_stay_right_when_the_word_caches_fill_and_are_replaced():
    backend = small(splitter=pre_tokenizers.Metaspace())
    backend.model = models.BPE({token: id for id, token in enumerate("▁0123456789")}, [])
    numbers = range(10**6, 2 * 10**6)
    table = te.TaggedTokenizer(backend).encode_arrow([" ".join(map(str, numbers))] * 2, verbose=False)
    letters = table["input_ids"].combine_chunks().flatten().to_numpy().astype("uint8").tobytes()
    assert letters.translate(b" 0123456789".ljust(256)).decode() == "".join(map(" {}".format, numbers)) * 2


@pytest.mark.parametrize(
    ("name", "part", "named"),
    [
        ("normalizer", normalizers.Replace(Regex("b+"), "a"), 'its normalizer is {"type": "Replace"'),
        ("normalizer", normalizers.Nmt(), "Nmt"),
        ("pre_tokenizer", pre_tokenizers.Punctuation(), 'its pre_tokenizer is {"type": "Punctuation"'),
        ("model", models.BPE({"▁": 0, "a": 1}, [], end_of_word_suffix="!"), "BPE with end_of_word_suffix='!'"),
        ("model", models.BPE({"a": 0}, []), "its vocabulary is one without '▁'"),
        ("model", models.BPE({"▁": 0, "a": 1, "aa": 2}, [("a", "a")], unk_token="a"), "merges its unknown token"),
        ("model", models.WordLevel({"a": 0}, "a"), "its model is WordLevel"),
        (
            "post_processor",
            processors.Sequence([processors.ByteLevel(), processors.ByteLevel()]),
            "trims offsets twice",
        ),
    ],
)
def test_a_part_that_the_core_lacks_is_named_and_runs_in_the_library(name, part, named):
    backend = small()
    setattr(backend, name, part)
    ours = te.TaggedTokenizer(backend)
    assert not ours.is_native
    assert named in compiled_of(ours).obstacle
    found, expected = ours("aa bb, aaa", return_offsets_mapping=True), backend.encode("aa bb, aaa")
    assert (found["input_ids"], found["offset_mapping"]) == (expected.ids, expected.offsets)
    assert ours.decode(expected.ids) == backend.decode(expected.ids)


def small_bert(vocab=None):
    model = models.WordPiece(vocab or {"[UNK]": 0, "a": 1, "##a": 2, "A": 3}, unk_token="[UNK]")
    return small(model, pre_tokenizers.BertPreTokenizer())


@pytest.mark.parametrize(
    ("name", "part", "named"),
    [
        ("normalizer", normalizers.NFC(), "its normalizer is NFC"),
        ("pre_tokenizer", pre_tokenizers.Whitespace(), "its pre_tokenizer is Whitespace"),
        (
            "model",
            small_bert({"[UNK]": 0, "a": 1, "##a": 5}).model,
            "its model is WordPiece whose ids have gaps or repeats",
        ),
        ("model", small_bert({"a": 0, "##a": 1}).model, "its model is WordPiece that lacks its unknown token '[UNK]'"),
    ],
)
def test_word_piece_with_another_part_than_berts_runs_in_the_library(name, part, named):
    backend = small_bert()
    setattr(backend, name, part)
    ours = te.TaggedTokenizer(backend)
    assert compiled_of(ours).obstacle == named
    assert ours.encode("aa a") == backend.encode("aa a").ids


# The library gives the mark the offsets of the "İ" if lower-casing comes first, and its own if that comes last.
DOTTED = "İ\U0001d165"


def offsets_of(tokenizer, text):
    return tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]


def test_lower_casing_before_accents_are_stripped_loads_with_the_librarys_offsets(tmp_path):
    backend = small_bert({"[UNK]": 0, "i": 1, "##\U0001d165": 2})
    backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), normalizers.BertNormalizer()])
    TokenizersBackend(tokenizer_object=backend).save_pretrained(tmp_path)
    loaded = [te.load_tokenizer(source) for source in (backend, tmp_path, tmp_path / "tokenizer.json")]
    for ours in [*loaded, te.TaggedTokenizer(backend), te.WordPieceTokenizer.from_pretrained(tmp_path)]:
        assert (ours.encode(DOTTED), ours.is_native) == ([1, 2], True)
        assert offsets_of(ours, DOTTED) == backend.encode(DOTTED).offsets


def test_a_word_piece_of_ours_keeps_the_lower_casing_that_sentence_transformers_puts_first(tmp_path):
    ours = te.WordPieceTokenizer(["[UNK]", "i", "##\U0001d165", "I"], do_lower_case=True)
    backend, last = ours.backend_tokenizer, offsets_of(ours, DOTTED)
    backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), backend.normalizer])
    first = backend.encode(DOTTED, add_special_tokens=False).offsets
    assert first != last
    ours.add_tokens(["new"])
    ours.save_pretrained(tmp_path)
    for twin in (ours, te.load_tokenizer(tmp_path), pickle.loads(pickle.dumps(ours))):
        assert offsets_of(twin, DOTTED) == first
        assert twin.backend_tokenizer.encode(DOTTED, add_special_tokens=False).offsets == first
        twin.do_lower_case = False
        assert twin.tokenize("I") == twin.backend_tokenizer.encode("I", add_special_tokens=False).tokens == ["I"]


def test_an_unknown_token_that_is_the_empty_string_keeps_its_id():
    backend = small(models.WordPiece({"a": 0, "": 1}, unk_token=""), pre_tokenizers.BertPreTokenizer())
    ours = te.TaggedTokenizer(backend)
    assert (ours.encode("a z"), ours.is_native) == ([0, 1], True)


def test_berts_pipeline_follows_its_backend_and_stays_in_the_core_when_saved(tmp_path):
    ours = te.TaggedTokenizer(small_bert(), tags=["X"])
    assert (ours.tokenize("A<X>aa</X>"), ours.is_native) == (["A", "<X>", "##a", "##a", "</X>"], True)
    ours.add_tokens(["aa"])
    assert (ours.encode("Aaa"), ours.is_native) == ([3, 6], True)
    ours.backend_tokenizer.normalizer = normalizers.NFC()
    assert (ours.encode("AA"), ours.is_native) == ([0], False)
    ours.backend_tokenizer.normalizer = normalizers.BertNormalizer()
    ours.backend_tokenizer.model.max_input_chars_per_word = 0
    ours.save_pretrained(tmp_path)
    for tok in (ours, te.load_tokenizer(tmp_path), pickle.loads(pickle.dumps(ours))):
        assert (type(tok), tok.encode("AA A"), tok.is_native) == (te.TaggedTokenizer, [6, 0], True)


def test_a_token_between_spaces_of_its_own_is_trimmed_as_in_stock_at_a_windows_start(route):
    backend = small_bert()
    backend.normalizer = normalizers.BertNormalizer()
    backend.post_processor = processors.RobertaProcessing(("a", 1), ("a", 1), True, True)
    backend.add_tokens(["中"])
    stock = TokenizersBackend(tokenizer_object=backend)
    options = {"truncation": True, "max_length": 3, "return_overflowing_tokens": True, "return_offsets_mapping": True}
    assert dict(te.TaggedTokenizer(stock)("a中", **options)) == dict(stock("a中", **options))


def test_a_changed_backend_takes_effect_and_may_change_the_route():
    ours = te.TaggedTokenizer(small())
    assert (ours.encode("AA"), ours.is_native) == ([0], True)
    ours.backend_tokenizer.normalizer = normalizers.Lowercase()
    assert (ours.encode("AA"), ours.is_native) == ([3], True)
    ours.backend_tokenizer.normalizer = normalizers.Replace(Regex("A+"), "a")
    assert (ours.encode("AA"), ours.is_native) == ([0, 1], False)
    ours.backend_tokenizer.normalizer = None
    ours.add_tokens(["AA"])
    assert (ours.encode("AAaa"), ours.is_native) == ([4, 3], True)


def test_a_models_changed_settings_take_effect_or_raise():
    ours = te.TaggedTokenizer(small(models.BPE({"▁": 0, "a": 1, "▁a": 2}, [])))
    assert ours.encode("a") == [0, 1]
    ours.backend_tokenizer.model.ignore_merges = True
    assert ours.encode("a") == [2]
    ours = te.TaggedTokenizer(small(models.Unigram([("▁", -1.0)], 0)))
    (backend := ours.backend_tokenizer).model.alpha = 0.1
    for use in (lambda: ours("a"), lambda: te.TaggedTokenizer(backend)):
        with pytest.raises(ValueError, match="samples its tokens"):
            use()


def test_unigram_ties_fall_as_in_stock_wherever_the_scores_go():
    stock, text = loaded("google-t5/t5-small"), "------- $**** a-------b x=$****"
    ours, expected = te.load_tokenizer(stock), stock.encode(text)
    assert ours.encode(text) == ours.backend_tokenizer.encode(text).ids == expected
    ours.backend_tokenizer.add_tokens(["zzzq"])
    assert ours.encode(text) == expected
    ours.backend_tokenizer.normalizer = normalizers.Nmt()
    assert (ours.encode(text), ours.is_native) == (expected, False)


@pytest.mark.parametrize("parts", [3, 30, 8000, 25000])
def test_unigram_ties_in_the_later_parts_of_a_word_fall_as_in_stock(parts):
    stock, rng = loaded("google-t5/t5-small"), random.Random(parts)
    units = ["a", "word", "{", "é", *(mark * count for mark in "-*.0)" for count in (3, 4, 7))]
    texts = [" ".join("".join(rng.choices(units, k=parts)) for _ in range(3)) for _ in range(max(1, 8000 // parts))]
    ours, expected = te.load_tokenizer(stock), stock(texts, return_offsets_mapping=True)
    found = ours(texts, return_offsets_mapping=True)
    assert ours(texts)["input_ids"] == found["input_ids"] == expected["input_ids"]
    assert found["offset_mapping"] == expected["offset_mapping"]
    assert found.word_ids(0) == expected.word_ids(0)


def test_a_space_that_becomes_a_symbol_is_no_place_to_cut(tune):
    tune(chunk=3)
    alphabet = {letter: id for id, letter in enumerate(pre_tokenizers.ByteLevel.alphabet())}
    backend, text = small(models.BPE(alphabet, []), pre_tokenizers.ByteLevel(add_prefix_space=False)), "a. (b " * 20
    backend.normalizer = normalizers.Replace(" ", "▁")
    assert te.TaggedTokenizer(backend)(text).word_ids() == backend.encode(text).word_ids


def test_our_own_folder_runs_without_the_librarys_model(tmp_path):
    te.TaggedTokenizer(small(), tags=["A"]).save_pretrained(tmp_path)
    ours = te.load_tokenizer(tmp_path)
    assert ours.tokenize("aa <A>aa</A>") == ["▁aa", "<A>", "▁aa", "</A>"]
    assert ours.decode([3, 3]) == "▁aa ▁aa"
    assert "model" not in vars(ours._spec.pieces)


def test_a_damaged_file_in_a_folder_of_transformers_is_named(tmp_path):
    TokenizersBackend(tokenizer_object=small()).save_pretrained(tmp_path)
    assert te.load_tokenizer(tmp_path).encode("aa") == [3]
    (tmp_path / "tokenizer.json").write_text(small().to_str()[:-9])
    with pytest.raises(ValueError, match=r"tokenizer\.json is not valid JSON"):
        te.load_tokenizer(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"merges": [["a", "b"]]}, 'merge 0 needs the token "b"'),
        ({"merges": [["a", "a"], ["aa", "a"]]}, 'merge 1 needs the token "aaa"'),
        ({"merges": ["a a", "a"]}, "merge 1 is not two tokens"),
        ({"merges": [["a", 1]]}, "damaged"),
        ({"merges": None}, "damaged"),
        ({"vocab": {"a": "b", "b": 1}}, "damaged"),
        ({"vocab": {"\ud800": 0}, "merges": []}, "surrogate"),
        ({"type": "Unigram", "vocab": [["▁", "high"]], "unk_id": 0}, "token 0 is not a text and a finite score"),
        ({"type": "Unigram", "vocab": [["▁", float("nan")]], "unk_id": 0}, "token 0 is not a text and a finite score"),
        ({"type": "Unigram", "vocab": [["▁", 0]], "unk_id": 1}, "its unknown id 1 is outside the vocabulary"),
    ],
)
def test_a_malformed_model_is_a_value_error(tmp_path, change, message):
    document = json.loads(small().to_str())
    document["model"] |= change
    (tmp_path / "tokenizer.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match=f"tokenizer.json: .*{message}"):
        te.TaggedTokenizer(tokenizer_file=tmp_path / "tokenizer.json")


SOUND_MAP = pipelines.character_map({"b": "é"})


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (b"", "does not hold the table"),
        (SOUND_MAP[:100], "does not hold the table"),
        (SOUND_MAP[:-3] + b"\xff\0", "not UTF-8"),
        (SOUND_MAP[:-3] + b"a" * 300, "over 255 bytes"),
        (struct.pack("<2I", 4, 1 << 20 | 256), "points outside its table"),
        (SOUND_MAP.replace(struct.pack("<I", 1 << 31), struct.pack("<I", 1 << 31 | 1)), "outside its replacements"),
    ],
    ids=range(6),
)
def test_a_malformed_character_map_is_a_value_error(table, message):
    vocabulary = _core.Vocabulary.unigram([["▁", 0.0]], 0, False)
    with pytest.raises(ValueError, match=message):
        _core.Pipeline(Pipeline((Step("Precompiled", table),), "spaces"), vocabulary, True)


def test_a_character_map_that_the_library_cannot_read_is_a_value_error(tmp_path):
    document = json.loads(small().to_str()) | {"normalizer": {"type": "Precompiled", "precompiled_charsmap": "AAA="}}
    (tmp_path / "tokenizer.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match="Restore"):
        te.TaggedTokenizer(tokenizer_file=tmp_path / "tokenizer.json")("a")
