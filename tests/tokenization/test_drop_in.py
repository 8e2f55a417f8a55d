"""Existing folders and existing code, with only the line that loads the tokenizer changed."""

import json

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer, BertConfig, BertTokenizer, TokenizersBackend

import hf_tokembed as te

TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b", "A", "-", "[", "]", "[unused1]"]
TEXT = "A a-b [E1] new"
ROLES = {f"{role}_token": f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")}


def stock_tokenizer(**settings):
    return BertTokenizer({token: id for id, token in enumerate(TOKENS)}, **settings)


def write(folder, **files):
    folder.mkdir(exist_ok=True)
    (folder / "vocab.txt").write_text("\n".join(TOKENS))
    for name, contents in files.items():
        (folder / f"{name}.json").write_text(json.dumps(contents))
    return folder


def behaviour(tok):
    return dict(tok(TEXT, "b")), len(tok), tok.special_tokens_map, tok.added_tokens_decoder, tok.model_max_length


def test_a_folder_from_transformers_4_loads_as_in_stock(tmp_path):
    write(
        tmp_path / "tokenizer",
        config={"model_type": "bert"},
        tokenizer_config={"do_lower_case": False, "max_len": 512, "never_split": None, "tokenizer_file": None},
        special_tokens_map=ROLES | {"additional_special_tokens": ["[E1]"]},
        added_tokens={"[E1]": 12, "new": 13},
    )
    ours, stock = (
        kind.from_pretrained(tmp_path, subfolder="tokenizer") for kind in (te.WordPieceTokenizer, AutoTokenizer)
    )
    assert behaviour(ours) == behaviour(stock)


@pytest.mark.parametrize(
    ("model_type", "name"),
    [
        ("bert", "BertTokenizer"),
        ("bert", "PreTrainedTokenizerFast"),
        ("convbert", "ConvBertTokenizer"),
        ("distilbert", "DistilBertTokenizerFast"),
        ("modernbert", "BertTokenizer"),
        ("roberta", "BertTokenizer"),
    ],
)
def test_where_the_files_disagree_the_same_one_wins_as_in_stock(tmp_path, model_type, name):
    cased = json.loads(stock_tokenizer(do_lower_case=False).backend_tokenizer.to_str())
    settings = ROLES | {"tokenizer_class": name, "do_lower_case": True}
    write(tmp_path, config={"model_type": model_type}, tokenizer_config=settings, tokenizer=cased)
    ours = te.WordPieceTokenizer.from_pretrained(tmp_path)
    assert behaviour(ours) == behaviour(AutoTokenizer.from_pretrained(tmp_path))


def test_a_folder_whose_tokenizer_is_its_own_code_is_refused(tmp_path):
    write(
        tmp_path, tokenizer_config={"tokenizer_class": "Custom", "auto_map": {"AutoTokenizer": ["code.Custom", None]}}
    )
    with pytest.raises(ValueError, match="Custom, which has rules of its own"):
        te.WordPieceTokenizer.from_pretrained(tmp_path)


def test_a_tokenizer_json_keeps_its_settings_under_any_name(tmp_path):
    stock_tokenizer(do_lower_case=False).backend_tokenizer.save(str(tmp_path / "cased.json"))
    (tmp_path / "vocab.json").write_text(json.dumps({token: id for id, token in enumerate([*TOKENS, "model"])}))
    assert te.WordPieceTokenizer.from_pretrained(tmp_path / "cased.json").tokenize("A") == ["A"]
    assert te.WordPieceTokenizer.from_pretrained(tmp_path / "vocab.json").tokenize("A model") == ["a", "model"]


def test_a_checkpoints_never_split_list_makes_no_id_that_its_model_lacks(tmp_path):
    write(tmp_path, tokenizer_config={"tokenizer_class": "BertTokenizer", "never_split": ["[unused1]", "a-b"]})
    tok = te.WordPieceTokenizer.from_pretrained(tmp_path)
    assert tok.tokenize("[unused1] a-b") == ["[unused1]", "a", "-", "b"]
    assert (len(tok), tok.never_split) == (len(TOKENS), ["[unused1]"])
    assert te.WordPieceTokenizer.from_pretrained(tmp_path, never_split=["a-b"]).tokenize("a-b") == ["a-b"]


def test_the_arguments_of_auto_tokenizer_are_not_saved_as_settings(tmp_path):
    tok = te.WordPieceTokenizer.from_pretrained(write(tmp_path), config=BertConfig(), use_fast=True)
    tok.save_pretrained(tmp_path)
    assert not {"config", "use_fast"} & json.loads((tmp_path / "tokenizer_config.json").read_text()).keys()


@pytest.mark.parametrize("kind", [BertTokenizer, TokenizersBackend])
def test_our_folder_loads_after_stock_has_added_a_token_and_saved_it(tiny, tmp_path, kind):
    tiny.add_tags("X")
    tiny.save_pretrained(tmp_path)
    stock = kind.from_pretrained(tmp_path)
    stock.add_tokens("new")
    stock.save_pretrained(tmp_path)
    assert te.WordPieceTokenizer.from_pretrained(tmp_path).encode("<X>new</X>") == [2, 10, 12, 11, 3]


def test_stock_can_use_an_unknown_token_that_follows_the_pieces(tmp_path):
    characters = te.CharacterTokenizer.train("ab", unk_token="<UNK>", on_unknown="unk")
    for tok in (characters, te.WordPieceTokenizer(TOKENS, unk_token="<UNK>")):
        tok.save_pretrained(tmp_path)
        assert TokenizersBackend.from_pretrained(tmp_path).encode("a z") == tok.encode("a z")
        assert type(tok).from_pretrained(tmp_path).vocab_size == tok.vocab_size


@pytest.mark.parametrize("role", ["bos_token", "eos_token", "sep_token", "unk_token"])
def test_characters_encode_the_same_after_loading_whatever_token_was_renamed(tmp_path, role):
    tok = te.CharacterTokenizer.train("ab", unk_token="<UNK>", on_unknown="unk", add_eos_token=True)
    tok.add_special_tokens({role: "<NEW>"})
    tok.save_pretrained(tmp_path)
    assert AutoTokenizer.from_pretrained(tmp_path).encode("az", "b") == tok.encode("az", "b")


def test_a_setting_that_would_not_load_is_not_saved(tiny, tmp_path):
    tiny.on_bad_tags = "mend"
    with pytest.raises(ValueError, match="on_bad_tags='mend'"):
        tiny.save_pretrained(tmp_path)


def subclass_results(base):
    class Calling(base):
        def __call__(self, text):
            return self.encode(f"b {text}"), self.tokenize(text)

    class Hooked(base):
        def _encode_plus(self, text, **kwargs):
            return super()._encode_plus(f"b {text}", **kwargs)

        def _pad(self, row, **kwargs):
            return super()._pad(row | {"marked": 1}, **kwargs)

        def _decode(self, token_ids, **kwargs):
            return super()._decode(token_ids, **kwargs).upper()

    vocab = {token: id for id, token in enumerate(TOKENS)}
    tok = Hooked(vocab)
    encoded = dict(tok("a", padding="max_length", max_length=6)), tok.encode("a"), tok.tokenize("a")
    return Calling(vocab)("a"), encoded, dict(tok.pad({"input_ids": [[5], [5, 6]]})), tok.batch_decode([[5, 6]])


def test_a_subclass_overrides_what_it_overrides_in_stock():
    assert subclass_results(te.WordPieceTokenizer) == subclass_results(BertTokenizer)


def test_the_folder_of_a_subclass_loads_without_it(tmp_path):
    class Mine(te.WordPieceTokenizer):
        pass

    Mine(TOKENS).save_pretrained(tmp_path)
    assert type(Mine.from_pretrained(tmp_path)) is Mine
    assert type(AutoTokenizer.from_pretrained(tmp_path, trust_remote_code=False)) is te.WordPieceTokenizer


@pytest.mark.parametrize("tensors", [None, "np", "pt"])
@pytest.mark.parametrize("value", [np.ones(3, np.float16), np.float32(1), torch.tensor(1, dtype=torch.uint8)])
def test_pad_keeps_the_type_of_a_column_that_it_does_not_pad(tiny, value, tensors):
    rows = [{"input_ids": [5, 6], "extra": value}, {"input_ids": [5], "extra": value}]
    ours, stock = (tok.pad(rows, return_tensors=tensors)["extra"] for tok in (tiny, stock_tokenizer()))
    assert repr(ours) == repr(stock)


def test_pad_stacks_a_column_of_tensors(tiny):
    rows = [{"input_ids": [5] * n, "pixels": torch.ones(3, 2, dtype=torch.uint8)} for n in (2, 1)]
    pixels = tiny.pad(rows, return_tensors="pt")["pixels"]
    assert (pixels.shape, pixels.dtype) == ((2, 3, 2), torch.uint8)


def test_pad_pads_a_per_token_array_beside_lists(tiny):
    rows = [{"input_ids": [5] * n, "labels": np.ones(n, int), "weights": torch.ones(n)} for n in (2, 1)]
    padded = tiny.pad(rows)
    assert (padded["labels"], padded["weights"]) == ([[1, 1], [1, -100]], [[1.0, 1.0], [1.0, 0.0]])


def test_an_id_is_not_taken_for_an_unknown_token(tiny):
    with pytest.raises(TypeError, match="5 is not a token"):
        tiny.convert_tokens_to_ids([5])


def test_adding_a_tags_token_again_changes_nothing(tiny):
    tiny.add_tags("X")
    assert tiny.add_tokens(["<X>", "</X>"]) == 0
    assert tiny.decode(tiny.encode("<X>un</X>"), skip_special_tokens=True) == "<X> un </X>"


@pytest.mark.parametrize("options", [{"special_tokens": ["[E1]"]}, {"lowercase": False}])
def test_training_refuses_an_argument_that_it_would_ignore(options):
    with pytest.raises(TypeError, match=f"{next(iter(options))}=.* is not an argument"):
        te.WordPieceTokenizer.train("a b", vocab_size=20, **options)
    with pytest.raises(TypeError, match="vocab_size=20 is not an argument"):
        te.CharacterTokenizer.train("a b", vocab_size=20)


def test_training_anew_keeps_the_settings_made_after_loading(tiny):
    tiny.model_max_length, tiny.padding_side, tiny.chat_template = 7, "left", "{{ messages }}"
    new = tiny.train_new_from_iterator(["a b"], 20)
    assert (new.model_max_length, new.padding_side, new.chat_template) == (7, "left", "{{ messages }}")


def test_a_target_needs_ids():
    tok = te.CharacterTokenizer.train("ab")
    for wrong in ("ab", tok("ab")):
        with pytest.raises(TypeError, match="Give ids"):
            tok.create_target(wrong)
