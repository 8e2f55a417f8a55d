"""`load_tokenizer` and `TaggedTokenizer`: stock's output without tags, and the one engine with them."""

import copy
import json
import pickle
import random
import subprocess
import sys
from collections import Counter

import differential
import pytest
import tokenizers
from datasets.fingerprint import Hasher
from tag_oracle import LIBRARY_MODELS, as_spans, check_windows, has_joint, random_markup
from transformers import AutoConfig, AutoTokenizer, ByT5Tokenizer, CodeLlamaTokenizer, TokenizersBackend

import hf_tokembed as te
from hf_tokembed.errors import RowValueError

ROBERTA, _, _, GPT2, CHAT, T5 = NAMES = LIBRARY_MODELS
TAGS = ["A", "B", "PER", "LOC"]


@pytest.fixture(scope="module")
def load():
    """A stock tokenizer by name, and ours around it with TAGS. Tests leave both as they are."""
    loaded = {}

    def load(name):
        if name not in loaded:
            stock = AutoTokenizer.from_pretrained(name)
            loaded[name] = stock, te.load_tokenizer(stock, tags=TAGS)
        return loaded[name]

    return load


@pytest.mark.parametrize("name", NAMES)
def test_without_tags_every_key_and_value_is_stocks(load, name):
    stock, ours = load(name)
    assert type(ours) is te.TaggedTokenizer
    outcomes = differential.run_on(ours, stock, 250)
    assert outcomes["equal"] > 80
    assert ours.special_tokens_map == stock.special_tokens_map
    assert (ours.all_special_ids, ours.vocab_size) == (stock.all_special_ids, stock.vocab_size)
    assert len(ours) == len(stock) + 2 * len(TAGS)


def test_offsets_that_depend_on_the_window_are_stocks():
    stock = AutoTokenizer.from_pretrained(ROBERTA, add_prefix_space=True, truncation_side="left")
    assert differential.run_on(te.load_tokenizer(stock), stock, 250)["equal"] > 80


def test_chat_templates_are_stocks(load):
    stock, ours = load(CHAT)
    chat = [{"role": "user", "content": "Hi  there\n"}, {"role": "assistant", "content": "Hello 🦉"}]
    for options in ({"tokenize": False}, {"add_generation_prompt": True}, {"padding": True, "return_tensors": "np"}):
        found, expected = (tok.apply_chat_template([chat, chat[:1]], **options) for tok in (ours, stock))
        assert repr(found) == repr(expected)


@pytest.mark.parametrize(
    ("name", "text", "tokens"),
    [
        (
            ROBERTA,
            "We saw <PER>Ada</PER> in <LOC>Paris</LOC>ian (<LOC>Oslo</LOC>).",
            "We Ġsaw <PER> ĠAda </PER> Ġin <LOC> ĠParis </LOC> ian Ġ( <LOC> Os lo </LOC> ).",
        ),
        (GPT2, "<A>a </A>b", "<A> a </A> Ġb"),
        (GPT2, "cat<A>s</A>", "<A> cats </A>"),
        (GPT2, "a <A>🦉</A>", "a <A> ĠðŁ ¦ ī </A>"),
        (GPT2, "<A>c</A>a<B>t dog</B>", "<B> <A> cat </A> Ġdog </B>"),
        (GPT2, "<A>a<B/></A> b", "<A> a <B> </B> </A> Ġb"),
        (T5, "<A>a</A> b", "<A> ▁ a </A> ▁ b"),
    ],
)
def test_a_tag_covers_the_tokens_that_it_overlaps(load, name, text, tokens):
    assert " ".join(load(name)[1].tokenize(text)) == tokens


@pytest.mark.parametrize("name", NAMES)
def test_tags_on_word_edges_decode_back_exactly(load, name):
    tok = load(name)[1]
    text = "<A>We</A> saw <PER><B>Ada</B> Lovelace</PER> in <LOC>Paris</LOC> today"
    ids = tok(text)["input_ids"]
    assert tok.decode(ids, skip_special_tokens=True) == text
    assert tok.decode(ids, skip_special_tokens=True, skip_tags=True) == as_spans(text)[0]
    assert tok.convert_tokens_to_string(tok.tokenize(text)) == text


def test_decoding_keeps_characters_whole(load):
    tok, plain = te.load_tokenizer(load(GPT2)[0], tags="é"), "ראינו את עדה 우리는 서울에서"
    assert tok.convert_tokens_to_string(tok.tokenize("<é>a</é>")) == "<é>a</é>"
    assert tok.decode(tok("ר<é>אי</é>נו")["input_ids"]) == "ר<é>אינ</é>ו"
    for start in range(len(plain)):
        assert as_spans(tok.decode(tok(plain, char_spans=[(start, start + 1, "é")])["input_ids"]))[0] == plain


def test_a_letter_after_a_special_token_is_covered_though_its_offsets_are_empty():
    tok = te.load_tokenizer(ROBERTA, tags="A", add_prefix_space=True)
    assert tok.tokenize("x</s><A>I</A> am") == ["Ġx", "</s>", "<A>", "ĠI", "</A>", "Ġam"]
    assert tok("x</s>I am", label_spans=[(5, 6, "A")], label2id={"O": 0, "A": 1})["labels"] == [-100, 0, 0, 1, 0, -100]


@pytest.mark.parametrize("name", NAMES)
def test_tags_never_change_the_texts_own_tokens(load, name):
    stock, tok = load(name)
    rng = random.Random(name)
    texts = [text for _ in range(300) if not has_joint(text := random_markup(rng, TAGS))]
    plain, spans = zip(*map(as_spans, texts), strict=True)
    expected = stock(list(plain))["input_ids"]
    assert tok(texts, tag_tokens=False)["input_ids"] == expected
    for rows in (tok(texts), tok(plain, char_spans=spans)):
        assert [[id for id in row if id < len(stock)] for row in rows["input_ids"]] == expected
    for text in texts[:40]:
        for tag_tokens in (True, False):
            check_windows(tok, text, 16, 2, tag_tokens)


@pytest.mark.parametrize("unit", ["char", "byte"])
def test_offsets_count_the_text_as_it_was_given(load, unit):
    text = 'é <PER id="ü">Ada</PER> met <i>'
    row = load(ROBERTA)[1](text, return_offsets_mapping=True, add_special_tokens=False, offset_unit=unit)
    source = text.encode() if unit == "byte" else text
    found = [source[start:end] for start, end in row["offset_mapping"]]
    assert [part.decode() if unit == "byte" else part for part in found] == [
        *("é", '<PER id="ü">', "Ada", "</PER>", "met", "<", "i", ">")
    ]
    assert row.word_ids() == [0, None, 1, None, 2, 3, 4, 5]


def test_a_text_that_is_not_searched_gives_no_tag_tokens(load):
    stock, tok = load(ROBERTA)
    assert tok("<A>a", char_spans=[])["input_ids"] == stock("<A>a")["input_ids"]
    assert tok("<A>a", split_special_tokens=True)["input_ids"] == stock("<A>a")["input_ids"]


def test_a_special_token_is_no_tag_of_a_like_name(load):
    stock = load(ROBERTA)[0]
    assert te.load_tokenizer(stock, tags="S")("<s>a</s>")["input_ids"] == stock("<s>a</s>")["input_ids"]


@pytest.mark.parametrize("tag_tokens", [True, False])
def test_around_bert_it_gives_the_native_rows(stock_bert, tag_tokens, route):
    wrapped, native = te.TaggedTokenizer(stock_bert, tags=TAGS), te.load_tokenizer(stock_bert, tags=TAGS)
    assert (type(native), wrapped.is_native) == (te.WordPieceTokenizer, route == "core")
    rng, outcomes = random.Random(1), Counter()
    for _ in range(400):
        options = differential.random_options(rng) | {"tag_tokens": tag_tokens, "return_tensors": None}
        options["on_bad_tags"] = rng.choice(["error", "repair", "keep"])
        texts = [random_markup(rng, TAGS, in_words=not tag_tokens, faults=0.02) for _ in range(rng.choice([1, 2]))]
        inputs = [text.split(" ") for text in texts] if options.get("is_split_into_words") else texts
        found, expected = (differential.attempt(tok, inputs, options, ValueError) for tok in (wrapped, native))
        if isinstance(expected, ValueError):
            assert isinstance(found, ValueError)
        elif not isinstance(found, ValueError):  # the native class reads no further than the cut
            assert dict(found) == dict(expected), (inputs, options)
            assert (found.word_ids(), found.tokens()) == (expected.word_ids(), expected.tokens())
            outcomes["equal"] += 1
    assert outcomes["equal"] > 150


@pytest.mark.parametrize("text", ["é</A>", "é <A>b"])
def test_bad_markup_gives_the_same_error_on_every_tokenizer(load, bert, text):
    bert.add_tags(TAGS)
    messages = set()
    for tok in (bert, load(ROBERTA)[1], load(T5)[1]):
        with pytest.raises(RowValueError) as caught:
            tok(["fine", text])
        assert caught.value.row == 1
        messages.add(str(caught.value))
    assert len(messages) == 1


def test_tokens_added_after_tags_keep_their_ids(load):
    tok = copy.deepcopy(load(GPT2)[1])
    tok.add_special_tokens({"pad_token": "[PAD]"})
    rows = tok(["<A>a</A>[PAD]", "b"], padding=True)["input_ids"]
    assert rows == [[50257, 64, 50258, 50265], [65, 50265, 50265, 50265]]
    assert tok.decode(rows[0], skip_special_tokens=True) == "<A>a</A>"
    assert tok.backend_tokenizer.token_to_id("[PAD]") == 50265


def test_a_change_through_the_backend_takes_effect_on_ours_alone(load):
    stock, tok = load(GPT2)[0], copy.deepcopy(load(GPT2)[1])
    tok.backend_tokenizer.normalizer = tokenizers.normalizers.Lowercase()
    assert tok.tokenize("<A>Cat</A>") == ["<A>", "cat", "</A>"]
    assert stock.tokenize("Cat") == ["Cat"]
    tok.add_bos_token = True
    assert tok.tokenize("a", add_special_tokens=True) == ["<|endoftext|>", "a"]


def test_a_change_beside_a_sentencepiece_normalizer_is_noticed(load):
    tok, steps = copy.deepcopy(load(T5)[1]), tokenizers.normalizers
    backend = tok.backend_tokenizer
    backend.normalizer = steps.Sequence([backend.normalizer, steps.Strip()])
    assert tok.tokenize("Ｔhe") == ["▁The"]
    backend.normalizer[1] = steps.Lowercase()
    assert tok.tokenize("Ｔhe") == ["▁the"]


def test_with_dropout_the_alignment_is_that_of_the_ids(load):
    stock = copy.deepcopy(load(GPT2)[0])
    stock.backend_tokenizer.model.dropout = 0.5
    row = te.load_tokenizer(stock)("an unbelievable understanding " * 5)
    assert row.tokens() == stock.convert_ids_to_tokens(row["input_ids"])


def test_a_loaded_tokenizer_keeps_its_settings_and_is_not_changed(load):
    stock = copy.deepcopy(load(GPT2)[0])
    stock.padding_side, stock.model_max_length = "left", 7
    tok = te.load_tokenizer(stock, tags={"B", "A"}, pad_token=stock.eos_token, tag_tokens=False)
    assert (tok.padding_side, tok.model_max_length, tok.pad_token_id) == ("left", 7, 50256)
    assert (list(tok.tag_ids), len(stock), stock.pad_token) == (["A", "B"], 50257, None)
    again = te.load_tokenizer(tok, tags="C")
    assert (list(again.tag_ids), again.tag_tokens, list(tok.tag_ids)) == (["A", "B", "C"], False, ["A", "B"])
    with pytest.raises(TypeError, match="tag_token="):
        te.load_tokenizer(tok, tag_token=False)


def test_each_kind_of_source_gives_the_class_that_suits_it(tmp_path, load):
    te.CharacterTokenizer.train("abc").save_pretrained(tmp_path / "characters")
    load(GPT2)[0].backend_tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert type(te.load_tokenizer("google-bert/bert-base-uncased")) is te.WordPieceTokenizer
    assert type(te.load_tokenizer(tmp_path / "characters")) is te.CharacterTokenizer
    for source in (GPT2, tmp_path / "tokenizer.json", load(GPT2)[0].backend_tokenizer):
        assert te.load_tokenizer(source, tags="A").tokenize("a <A>cat</A>") == ["a", "<A>", "Ġcat", "</A>"]


def test_a_tokenizer_that_cannot_be_matched_is_refused_by_name(tmp_path):
    with pytest.raises(TypeError, match="ByT5Tokenizer gives no offsets"):
        te.load_tokenizer(ByT5Tokenizer())
    ByT5Tokenizer().save_pretrained(tmp_path / "bytes")
    with pytest.raises(TypeError, match="ByT5Tokenizer gives no offsets"):
        te.load_tokenizer(tmp_path / "bytes")
    with pytest.raises(ValueError, match="CodeLlamaTokenizer has rules of its own"):
        te.load_tokenizer(CodeLlamaTokenizer())
    AutoConfig.for_model("roberta").save_pretrained(tmp_path / "model")
    with pytest.raises(OSError, match="has no tokenizer"):
        te.load_tokenizer(tmp_path / "model")


def test_a_pickle_is_whole_and_use_keeps_its_fingerprint(load):
    tok = te.load_tokenizer(load(T5)[0], tags=TAGS, tag_tokens=False)
    before = Hasher.hash(tok)
    row = tok("<A>a</A> b")
    tok.decode(row["input_ids"]), row.tokens(), tok.backend_tokenizer
    assert Hasher.hash(tok) == before != Hasher.hash(load(T5)[1])
    assert dict(pickle.loads(pickle.dumps(tok))("<A>a</A> b")) == dict(row)


@pytest.mark.unsanitized
def test_a_folder_reloads_through_auto_and_through_stock_alone(load, tmp_path):
    text, expected = "We  saw <mask> Ada, in 1843.\n", {}
    for name in NAMES:
        stock, tok = load(name)
        folder = tmp_path / name.replace("/", "-")
        tok.save_pretrained(folder)
        AutoConfig.from_pretrained(name).save_pretrained(folder)  # AutoTokenizer goes by the model for some
        again = AutoTokenizer.from_pretrained(folder)
        assert (type(again), again.tag_ids, again.chat_template) == (type(tok), tok.tag_ids, stock.chat_template)
        assert dict(again(f"<A>{text}</A>", text)) == dict(tok(f"<A>{text}</A>", text))
        assert again.special_tokens_map == stock.special_tokens_map
        expected[str(folder)] = dict(stock(text, text))
    program = (
        "import json, sys; from transformers import AutoTokenizer as A; "
        "print(json.dumps({f: dict(A.from_pretrained(f)(*sys.argv[1:2] * 2)) for f in sys.argv[2:]}))"
    )
    done = subprocess.run([sys.executable, "-c", program, text, *expected], capture_output=True, text=True, check=True)
    assert json.loads(done.stdout) == expected


def test_a_folder_that_stock_saved_again_keeps_its_tags(load, tmp_path):
    tok = load(GPT2)[1]
    tok.save_pretrained(tmp_path / "ours")
    TokenizersBackend.from_pretrained(tmp_path / "ours").save_pretrained(tmp_path / "again")
    assert te.load_tokenizer(tmp_path / "again").tokenize("a <A>cat</A>") == ["a", "<A>", "Ġcat", "</A>"]


@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", GPT2])
def test_tags_survive_every_way_to_load_a_folder_or_it_warns(name, tmp_path):
    te.load_tokenizer(name, tags="A", tag_tokens=False).save_pretrained(tmp_path)
    stock = TokenizersBackend.from_pretrained(tmp_path)
    tok = te.load_tokenizer(stock)
    assert (list(tok.tag_ids), tok.tokenize("<A>a</A>")) == (["A"], ["a"])
    assert list(AutoTokenizer.from_pretrained(tmp_path, tags="B").tag_ids) == ["A", "B"]
    assert te.load_tokenizer(tmp_path / "tokenizer.json").tokenize("<A>a</A>") == ["a"]
    (tmp_path / "tokenizer_config.json").unlink()
    with pytest.warns(UserWarning, match=r"add_tags\(\['A'\]\)"):
        te.load_tokenizer(tmp_path / "tokenizer.json")


def test_a_setting_that_changes_the_pieces_is_obeyed(load, tmp_path):
    te.load_tokenizer(GPT2, add_prefix_space=True).save_pretrained(tmp_path)
    assert AutoTokenizer.from_pretrained(tmp_path).add_prefix_space
    for source in (tmp_path, tmp_path / "tokenizer.json"):
        assert te.load_tokenizer(source, add_prefix_space=True).tokenize("a") == ["Ġa"]
        assert te.load_tokenizer(source, add_prefix_space=False).tokenize("a") == ["a"]
    assert te.TaggedTokenizer(load(GPT2)[0], add_prefix_space=True).tokenize("a") == ["Ġa"]
    assert te.load_tokenizer(tmp_path, add_bos_token=True)("a")["input_ids"] == [50256, 257]


def test_training_anew_learns_from_the_plain_text(load):
    tok = load(GPT2)[1].train_new_from_iterator(["<PER>zebra</PER> zebra"] * 20, 300, show_progress=False)
    assert tok.tokenize("<PER>zebra</PER>") == ["<PER>", "zebra", "</PER>"]
    assert "PER" not in tok.get_vocab()


def test_word_pieces_cannot_be_merged_into_it(load):
    with pytest.raises(TypeError, match=r"TaggedTokenizer.*use add_tokens"):
        te.merge_vocab(load(GPT2)[1], ["zebra"])


@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", GPT2])
def test_the_mode_is_a_saved_setting(name, tmp_path):
    te.load_tokenizer(name, tags="A", tag_tokens=False).save_pretrained(tmp_path)
    tok = AutoTokenizer.from_pretrained(tmp_path)
    assert json.loads((tmp_path / "tokenizer_config.json").read_text())["tokembed_format"] == 3
    assert (tok.tokenize("<A>a</A>"), tok.tokenize("<A>a</A>", tag_tokens=True)) == (["a"], ["<A>", "a", "</A>"])
    assert tok.tag_ids["A"][0] in tok("a", text_target="<A>a</A>")["labels"]
    tok.tag_tokens = True
    assert "tag_spans" not in tok("<A>a</A>")


def test_one_syntax_finds_tags_and_reads_them():
    assert te.find_tags(["<A>x</A y>", "<B c='>'>x</b >", "<3 </3>"]) == ["B"]
