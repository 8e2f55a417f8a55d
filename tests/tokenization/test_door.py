"""The door that jobs and models take a tokenizer through, and the settings that `load_tokenizer` gives one."""

import copy
import gc
import inspect
import pickle
import weakref

import pytest
import tokenizers
import transformers
from datasets import Dataset
from datasets.fingerprint import Hasher
from transformers import AddedToken, AutoTokenizer, PreTrainedTokenizerBase, TokenizersBackend

import hf_tokembed as te
from hf_tokembed.tokenization.calls.options import Options
from hf_tokembed.tokenization.door import admit, admit_folder, refusal
from hf_tokembed.tokenization.engine.compiled import Compiled

GPT2, ROBERTA, MODERN_BERT = "openai-community/gpt2", "FacebookAI/roberta-base", "answerdotai/ModernBERT-base"
WORDS = ["See", "old", "Oslo"]
LABELS = {"word_labels": [0, 0, 1], "is_split_into_words": True}


def trained(kind, **settings):
    """The real pipeline of a stock class, on a small vocabulary."""
    return getattr(transformers, kind)(**settings).train_new_from_iterator(
        ["See", " See", " old", " Oslo", ",", "a", " a", " b"] * 9, 400
    )


@pytest.fixture
def stock(tiny):
    return transformers.BertTokenizer(tiny.get_vocab())


@pytest.fixture(params=["wordpiece", "characters", "tagged", "library"])
def each_class(request, tiny, stock, monkeypatch):
    monkeypatch.setattr(Compiled, "runs_pipelines", request.param != "library")
    others = {"wordpiece": tiny, "characters": te.CharacterTokenizer.train("un")}
    return others[request.param] if request.param in others else te.TaggedTokenizer(stock)


def test_ours_passes_as_it_is_and_a_stock_one_is_loaded_once(tiny, stock):
    assert admit(tiny) is tiny
    ours = admit(stock)
    stock("un", truncation=True, max_length=3)
    assert (type(ours), admit(stock)) == (te.WordPieceTokenizer, ours)


def rename_a_piece(tok):
    pieces = {
        "new" if token == "unused0" else token: id for token, id in tok.backend_tokenizer.get_vocab(False).items()
    }
    tok.backend_tokenizer.model = tokenizers.models.WordPiece(pieces, unk_token="[UNK]")


@pytest.mark.parametrize(
    "change",
    [
        lambda tok: tok.add_tokens(["new"]),
        lambda tok: setattr(tok, "padding_side", "left"),
        lambda tok: setattr(tok, "pad_token", "[MASK]"),
        lambda tok: setattr(tok, "model_max_length", 4),
        lambda tok: setattr(tok.backend_tokenizer.normalizer, "lowercase", False),
        lambda tok: tok.add_tokens([AddedToken("caf")]),
        rename_a_piece,
    ],
)
def test_a_stock_tokenizer_that_changed_is_loaded_again(tiny, change):
    stock = transformers.BertTokenizer(tiny.get_vocab() | {f"unused{n}": len(tiny) + n for n in range(1000)})
    stock.add_tokens([AddedToken("caf", single_word=True)])

    def encoded(tok):
        return dict(tok(["Un new cafe", ""], padding=True, truncation=True))

    before = encoded(admit(stock))
    change(stock)
    assert encoded(admit(stock)) == encoded(stock) != before


def test_the_door_keeps_no_tokenizer_alive(tiny):
    stock = transformers.BertTokenizer(tiny.get_vocab())
    ours = weakref.ref(admit(stock))
    del stock
    gc.collect()
    assert ours() is None


def test_a_class_whose_own_rules_do_not_touch_encoding_passes(tmp_path):
    stock = trained("CLIPTokenizer")
    assert "rules of its own" in str(refusal(stock))
    stock.save_pretrained(tmp_path)
    for ours, expected in (
        (admit(stock), stock),
        (admit_folder(str(tmp_path)), AutoTokenizer.from_pretrained(tmp_path)),
    ):
        assert dict(ours("See old Oslo", "a b")) == dict(expected("See old Oslo", "a b"))


def test_a_translation_tokenizer_passes_with_its_present_source_language():
    stock = transformers.MBart50Tokenizer(src_lang="en_XX")
    english = admit(stock).encode("a")
    stock.src_lang = "fr_XX"
    stock.set_tgt_lang_special_tokens("de_DE")
    assert admit(stock).encode("a") == stock("a")["input_ids"] != english


def test_a_class_that_encodes_by_its_own_rules_is_refused(tiny):
    class Shouting(transformers.BertTokenizer):
        def _encode_plus(self, text, **kwargs):
            return super()._encode_plus(text.upper(), **kwargs)

    tokenizer = Shouting(tiny.get_vocab())
    with pytest.raises(ValueError, match=r"Shouting has rules of its own \(_encode_plus\).*backend_tokenizer"):
        admit(tokenizer)
    assert refusal(tiny) is None


def test_the_remedy_for_rules_of_its_own_keeps_the_ids_and_the_special_tokens():
    stock = transformers.CodeLlamaTokenizer(add_bos_token=True)
    with pytest.raises(
        ValueError, match=r"TaggedTokenizer\(tokenizer.backend_tokenizer, \*\*tokenizer.special_tokens_m"
    ):
        admit(stock)
    ours = te.TaggedTokenizer(stock.backend_tokenizer, **stock.special_tokens_map)
    assert (ours.encode("a"), ours.eos_token_id, len(ours)) == (stock.encode("a"), stock.eos_token_id, len(stock))


def test_a_step_that_is_written_in_python_is_refused_by_name_and_still_suits_a_model(stock):
    class Splitter:  # as RoFormer's class has
        def pre_tokenize(self, text):
            pass

    stock.backend_tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.PreTokenizer.custom(Splitter())
    for take in (admit, te.load_tokenizer):
        with pytest.raises(ValueError, match="BertTokenizer has a step that is written in Python"):
            take(stock)
    assert te.TokEmbedConfig.for_tokenizer(stock, embedding_dim=4).sep_token_id == stock.sep_token_id


@pytest.mark.filterwarnings("error")
def test_tags_that_a_stock_tokenizer_holds_as_added_tokens_keep_its_ids(stock):
    for tokenizer, declared in ((stock, ["A"]), (trained("GPT2Tokenizer"), [])):
        tokenizer.add_tokens([AddedToken(token, normalized=False) for token in ("<A>", "</A>")])
        ours = admit(tokenizer, ["A"])
        assert (list(ours.tag_ids), ours.encode("See <A>old</A>")) == (declared, tokenizer.encode("See <A>old</A>"))


def test_segment_ids_are_a_saved_default_of_every_call(each_class, tmp_path):
    expected = dict(each_class("un", "un", return_segment_ids=True))
    assert not each_class.return_segment_ids
    assert "segment_ids" not in each_class("un", "un")
    each_class.save_pretrained(tmp_path / "plain")
    te.load_tokenizer(each_class, return_segment_ids=True).save_pretrained(tmp_path / "set")
    each_class.return_segment_ids = True
    for tok in (
        each_class,
        pickle.loads(pickle.dumps(each_class)),
        te.load_tokenizer(tmp_path / "plain", return_segment_ids=True),
        AutoTokenizer.from_pretrained(tmp_path / "set"),
        te.load_tokenizer(TokenizersBackend.from_pretrained(tmp_path / "set")),
    ):
        assert dict(tok("un", "un")) == expected
        assert tok.encode_arrow(["un"], ["un"])["segment_ids"].to_pylist() == [expected["segment_ids"]]
        assert "segment_ids" not in tok("un", return_segment_ids=False)


@pytest.mark.parametrize("settings", [{}, {"sep_token": "<|endoftext|>"}, {"add_eos_token": True}])
def test_a_start_token_that_is_also_the_end_token_leaves_a_lone_text_in_segment_0(settings):
    tok = te.load_tokenizer(trained("GPT2Tokenizer"), add_bos_token=True, return_segment_ids=True, **settings)
    assert set(tok("See old")["segment_ids"]) == {0}
    for row in (tok("See", "a"), tok(segments=["See", "a"])):
        assert [s for s, text in zip(row["segment_ids"], row.sequence_ids(), strict=True) if text is not None] == [0, 1]


def test_a_pipeline_gives_a_model_the_segment_ids_of_a_saved_setting(tmp_path):
    tok = te.load_tokenizer(trained("GPT2Tokenizer"), return_segment_ids=True)
    config = transformers.GPT2Config(vocab_size=len(tok), n_embd=8, n_layer=1, n_head=1)
    transformers.GPT2ForSequenceClassification(config).save_pretrained(tmp_path)
    tok.save_pretrained(tmp_path)
    inputs = transformers.pipeline("text-classification", tmp_path).preprocess({"text": "See old", "text_pair": "a"})
    assert inputs["segment_ids"].tolist() == [[0, 0, 1]]


def test_the_type_id_of_padding_is_kept_and_saved(stock, tmp_path, route):
    stock._pad_token_type_id = 3  # as XLNet's class sets it
    expected = dict(stock(["un un", ""], padding=True))
    for ours in (te.load_tokenizer(stock), te.TaggedTokenizer(stock)):
        ours.save_pretrained(tmp_path)
        for tok in (ours, AutoTokenizer.from_pretrained(tmp_path)):
            assert dict(tok(["un un", ""], padding=True)) == expected
        assert ours.train_new_from_iterator(["un"], 20).pad_token_type_id == 3


def split_then_bytes():
    """Llama 3's pipeline, whose ByteLevel step comes after the text is split."""
    return TokenizersBackend(tokenizer_object=trained("Qwen2Tokenizer").backend_tokenizer)


SOURCES = {
    "roberta": lambda: ROBERTA,
    "modernbert": lambda: MODERN_BERT,
    "loaded": lambda: trained("GPT2Tokenizer"),
    "ours": lambda: te.load_tokenizer(trained("GPT2Tokenizer"), tags="A"),
    "llama 3": split_then_bytes,
    "gemma": lambda: trained("GemmaTokenizer"),
    "llama 2": lambda: trained("LlamaTokenizer", add_prefix_space=False),
}


@pytest.mark.parametrize("name", SOURCES)
def test_word_labels_need_the_space_before_a_word_which_the_named_setting_gives(name, tmp_path):
    source = SOURCES[name]()
    plain = te.load_tokenizer(source)
    with pytest.raises(ValueError, match=r"run together\. Load it with add_prefix_space=True"):
        plain(WORDS, **LABELS)
    tok = te.load_tokenizer(source, add_prefix_space=True)
    tok.save_pretrained(tmp_path)
    for each in (tok, AutoTokenizer.from_pretrained(tmp_path)):
        row = each(WORDS, **LABELS)
        assert row["input_ids"] == plain.encode(" See old Oslo")
        assert [label for label in row["labels"] if label != -100] == [0, 0, 1]
        assert each.encode("See old Oslo, a") == plain.encode(" See old Oslo, a")
        assert each.tag_ids == plain.tag_ids
    assert te.load_tokenizer(tok, add_prefix_space=False).encode("See old") == plain.encode("See old")


def test_a_prefix_space_on_a_loaded_tokenizer_is_that_of_stock():
    ours = te.load_tokenizer(AutoTokenizer.from_pretrained(ROBERTA), add_prefix_space=True)
    stock = AutoTokenizer.from_pretrained(ROBERTA, add_prefix_space=True)
    texts = ["See  old", " See", ""]
    assert dict(ours(texts, return_offsets_mapping=True)) == dict(stock(texts, return_offsets_mapping=True))


def test_a_checkpoints_prefix_space_that_stock_ignores_changes_no_id(tmp_path):
    TokenizersBackend(tokenizer_object=split_then_bytes().backend_tokenizer, add_prefix_space=True).save_pretrained(
        tmp_path
    )
    stock = AutoTokenizer.from_pretrained(tmp_path)
    te.load_tokenizer(tmp_path).save_pretrained(tmp_path / "ours")
    for ours in (te.load_tokenizer(tmp_path), te.load_tokenizer(tmp_path / "ours"), admit(stock)):
        assert ours.tokenize("See") == stock.tokenize("See") == ["See"]


@pytest.mark.parametrize("kind", ["LlamaTokenizer", "CLIPTokenizer", "BertTokenizer"])
def test_word_labels_need_no_setting_where_words_keep_apart(kind):
    tok = admit(trained(kind))
    assert tok(WORDS, **LABELS)["input_ids"] == tok.encode("See old Oslo")


def test_a_call_has_stocks_arguments_in_stocks_order_and_then_ours(tiny):
    ours = inspect.signature(tiny.__call__).parameters
    *stock, _ = list(inspect.signature(PreTrainedTokenizerBase.__call__).parameters.values())[1:]
    assert [(p.name, p.default, p.kind) for p in ours.values()][: len(stock)] == [
        (p.name, p.default, p.kind) for p in stock
    ]
    assert all(
        name in tiny.__call__.__doc__
        for name in set(Options._fields) - {*(p.name for p in stock), "split_special_tokens"}
    )
    assert tiny("un", None, None, None, False, "max_length", True, 2, src_lang="x")["input_ids"] == [5, 0]
    with pytest.raises(TypeError, match="add_special_tokens"):
        tiny("un", None, None, None, False, add_special_tokens=True)


@pytest.mark.parametrize("name", ["separator_id", "label_names", "boundary"])
def test_what_only_jobs_pass_is_no_option_of_a_call(tiny, name):
    for method in (tiny, tiny.encode_arrow):
        with pytest.raises(TypeError, match=f"{name}=None is not an option"):
            method(["un"], **{name: None})


@pytest.mark.parametrize("name", ["separator_id", "boundary", "in_step"])
def test_what_only_model_jobs_pass_is_no_option_of_tokenize_dataset(tiny, name):
    with pytest.raises(TypeError, match=f"{name}=1 is not an option"):
        te.tokenize_dataset(Dataset.from_dict({"text": ["un"]}), tiny, **{name: 1})


def test_a_pickle_names_only_the_stable_module(each_class):
    for value in (each_class, each_class(["un"]), each_class("un")[0]):
        names = {word for word in pickle.dumps(value, 2).split(b"\n") if b"hf_tokembed" in word}
        assert {name[name.index(b"hf_tokembed") :] for name in names} == {b"hf_tokembed.tokenization.pickles"}


def test_a_change_through_the_backend_reaches_a_copy_and_the_fingerprint_before_any_call(tiny):
    before = Hasher.hash(tiny)
    tiny.backend_tokenizer.normalizer = tokenizers.normalizers.BertNormalizer(lowercase=False)
    assert Hasher.hash(tiny) != before
    assert [tok.tokenize("Un") for tok in (copy.copy(tiny), copy.deepcopy(tiny), tiny)] == [["[UNK]"]] * 3
