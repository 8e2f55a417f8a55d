"""What other libraries see of a tokenizer, beyond its ids: parameters, result objects, the backend and `pad`."""

import copy
import gc
import inspect
import pickle
import signal

import pytest
import torch
from children import in_child
from transformers import DataCollatorWithPadding

import hf_tokembed as te

# docs/reference/tokenizers.md lists these, but for `model`, which is the class of stock's own pieces.
NOT_OFFERED = {"model", "set_truncation_and_padding", "update_post_processor"}
NOT_ON_ROWS = {"merge", "pad", "set_sequence_id", "truncate"}
TEXTS = ["the cat", "a dog sat", "no"]


def public_methods(stock):
    names = (name for name in dir(type(stock)) if not name.startswith("_") or name == "__call__")
    return {name for name in names if callable(getattr(type(stock), name))}


def parameters(method):
    return [p.replace(annotation=p.empty) for p in inspect.signature(method).parameters.values() if p.name != "self"]


def differing(ours, stock, names):
    """Methods whose parameters do not start with stock's, in order and with its defaults, or that need more."""
    found = {}
    for name in names:
        own, expected = parameters(getattr(ours, name)), parameters(getattr(stock, name))
        named = [p for p in expected if p.kind is not p.VAR_KEYWORD]
        required = [p for p in own[len(named) :] if p.default is p.empty and p.kind is not p.VAR_KEYWORD]
        if own[: len(named)] != named or required or (named != expected and own[-1].kind is not own[-1].VAR_KEYWORD):
            found[name] = own
    return found


@pytest.mark.parametrize("kind", [te.WordPieceTokenizer, te.CharacterTokenizer, te.TaggedTokenizer])
def test_every_method_has_stocks_parameters(kind, stock_bert):
    tok = kind.train("a") if kind is te.CharacterTokenizer else kind(tokenizer_object=stock_bert.backend_tokenizer)
    not_offered = NOT_OFFERED | ({"train_new_from_iterator"} if kind is te.CharacterTokenizer else set())
    assert differing(tok, stock_bert, public_methods(stock_bert) - not_offered) == {}


def test_a_row_has_the_attributes_and_parameters_of_an_encoding(shared_bert, stock_bert):
    row, expected = shared_bert("a")[0], stock_bert("a")[0]
    assert {name for name in dir(expected) if not name.startswith("_")} - set(dir(row)) == NOT_ON_ROWS
    assert differing(row, expected, public_methods(expected) - NOT_ON_ROWS) == {}


def test_tokenizer_kwargs_count_as_arguments(shared_bert, stock_bert):
    options = {"tokenizer_kwargs": {"max_length": 3, "truncation": True}}
    assert shared_bert(TEXTS, **options) == stock_bert(TEXTS, **options)


def test_another_save_format_is_refused(tiny, tmp_path):
    with pytest.raises(ValueError, match="save_format='mistral'"):
        tiny.save_pretrained(tmp_path, save_format="mistral")


@pytest.mark.parametrize(
    "use",
    [
        lambda b, c: [row.ids for row in b.encodings + c.encodings],
        lambda b, c: [row.ids for row in [c[0]] + b.encodings + [c[1]]],  # noqa: RUF005
        lambda b, c: [row.ids for row in 2 * b.encodings * 2],
        lambda b, c: (b[0] in b.encodings, c[0] in b.encodings, b.encodings.index(b[2]), b.encodings.count(b[-1])),
        lambda b, c: (b[0] == b[0], b[0] == b[1], b[0] == c[0], len({b[0], b[1], b[0], *b.encodings})),
        lambda b, c: (b.encodings == b.encodings.copy(), b.encodings[:] == b.encodings, b.encodings == c.encodings),
        lambda b, c: (b.encodings.extend(c.encodings), len(b.encodings), b.tokens(4), b[3] == c[0]),
        lambda b, c: (b.encodings.pop(0).ids, b.encodings.reverse(), b.word_ids(1), b[0].overflowing),
        lambda b, c: (b.encodings.sort(key=len), [row.offsets for row in pickle.loads(pickle.dumps(b)).encodings]),
        lambda b, c: [(twin := pickle.loads(pickle.dumps(b)))[0] in twin.encodings, twin[0] == twin[1]],
    ],
)
def test_encodings_serve_as_a_list(use, shared_bert, stock_bert):
    assert use(shared_bert(TEXTS), shared_bert(TEXTS)) == use(stock_bert(TEXTS), stock_bert(TEXTS))


@pytest.mark.parametrize("kind", [te.WordPieceTokenizer, te.CharacterTokenizer])
def test_offline_and_uncached_the_error_says_that_the_hub_was_not_reached(kind, tmp_path):
    with pytest.raises(OSError, match="couldn't connect"):
        kind.from_pretrained("google-bert/bert-base-uncased", cache_dir=tmp_path, local_files_only=True)


@pytest.mark.parametrize(
    "change",
    [
        lambda tok: tok.add_tokens(["Newish"]),
        lambda tok: tok.add_special_tokens({"extra_special_tokens": ["<x>"]}),
        lambda tok: setattr(tok, "add_eos_token", False),
    ],
)
def test_the_backend_keeps_its_parts_and_settings_through_a_change(change, bert, stock_bert):
    def seen(tok):
        stock = tok.backend_tokenizer
        normalizer, decoder, model = stock.normalizer, stock.decoder, stock.model
        stock.enable_truncation(5, stride=1, direction="left")
        stock.enable_padding(pad_id=3, length=8)
        stock.encode_special_tokens = True
        change(tok)
        settings = stock.truncation, stock.padding, stock.encode_special_tokens
        normalizer.lowercase, decoder.cleanup, model.max_input_chars_per_word = False, False, 3
        return settings, tok.tokenize("The cat house"), tok.decode([1037, 1012])

    assert seen(bert) == seen(copy.deepcopy(stock_bert))


def test_a_held_normalizer_follows_our_own_changes(tiny):
    normalizer = tiny.backend_tokenizer.normalizer
    tiny.add_tags(["A"])
    te.merge_vocab(tiny, ["##ly"])
    tiny.do_lower_case = False
    assert (normalizer.lowercase, tiny.backend_tokenizer.encode("Un unly").tokens[1:-1]) == (
        False,
        ["[UNK]", "un", "##ly"],
    )
    normalizer.lowercase = True
    assert tiny.tokenize("<A>Unly</A>") == ["<A>", "un", "##ly", "</A>"]


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("labels", [[1, 0, 1], [True, False, True], [1, 0.5, 0], torch.tensor([1, 0, 1]).numpy()])
@pytest.mark.parametrize("texts", [["great"], ["great", "bad"]])
def test_a_label_for_each_class_is_not_padded(texts, labels, side, shared_bert, stock_bert, monkeypatch):
    def batch(tok):
        monkeypatch.setattr(tok, "padding_side", side)
        rows = [{**tok(text), "labels": labels} for text in texts]
        return dict(DataCollatorWithPadding(tok, pad_to_multiple_of=8)(rows))

    torch.testing.assert_close(batch(shared_bert), batch(stock_bert), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("labels", "padded"),
    [
        ([[-100, 1, -100]], [[-100, 1, -100, -100]]),
        ([[0, 2, 0]], [[0, 2, 0, -100]]),
        ([[0, 1, 0], [0, 1]], [[0, 1, 0, -100], [0, 1, -100, -100]]),
    ],
)
def test_a_label_for_each_token_is_padded(tiny, labels, padded):
    rows = [{"input_ids": [5] * len(row), "labels": row} for row in labels]
    assert tiny.pad(rows, pad_to_multiple_of=4)["labels"] == padded


@pytest.mark.parametrize("tensors", [None, "np", "pt"])
@pytest.mark.parametrize("side", ["right", "left"])
def test_segments_and_target_spans_are_padded(tiny, side, tensors):
    rows = [  # as many spans as tokens, in every row
        {"input_ids": [5, 6], "segment_ids": [0, 1], "target_spans": [[1, 2], [-1, -1]], "span_labels": [3, -100]},
        {"input_ids": [5], "segment_ids": [1], "target_spans": [[0, 1]], "span_labels": [1]},
        {"input_ids": [], "segment_ids": [], "target_spans": [], "span_labels": []},
    ]
    padded = tiny.pad(rows, pad_to_multiple_of=3, padding_side=side, return_tensors=tensors)
    found = {name: values.tolist() if tensors else values for name, values in padded.items()}
    none, left = [-1, -1], side == "left"
    assert found["segment_ids"] == ([[0, 0, 1], [0, 0, 1], [0, 0, 0]] if left else [[0, 1, 0], [1, 0, 0], [0, 0, 0]])
    first, second = ([2, 3], [2, 3]) if left else ([1, 2], [0, 1])
    assert found["target_spans"] == [[first, none], [second, none], [none, none]]
    assert found["span_labels"] == [[3, -100], [1, -100], [-100, -100]]


def test_a_batch_without_a_span_still_makes_tensors(tiny):
    padded = tiny.pad([{"input_ids": [5], "target_spans": [], "span_labels": []}], return_tensors="pt")
    assert (padded["target_spans"].tolist(), padded["span_labels"].tolist()) == ([[[-1, -1]]], [[-100]])


def test_span_labels_must_match_their_spans(tiny):
    rows = [{"input_ids": [5], "target_spans": [[0, 1]], "span_labels": labels} for labels in ([1], [1, 2])]
    with pytest.raises(ValueError, match="Row 1: there are 2 span_labels for 1 target_spans"):
        tiny.pad(rows)


@pytest.mark.parametrize("batched", [False, True])
def test_a_signal_handler_never_meets_a_half_filled_list(tiny, batched):
    words, calls = 2_200_000, []  # the core looks for signals after each 2**20 items

    def walk(*_):
        calls.append([found[-1] for found in gc.get_objects() if type(found) is list and len(found) > words])
        signal.setitimer(signal.ITIMER_REAL, 0.001)

    def encode():
        gc.freeze()
        signal.signal(signal.SIGALRM, walk)
        walk()
        text = "un " * words
        result = tiny([text] if batched else text, return_offsets_mapping=True, verbose=False)
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        return len(result[0]), len(calls) > 2

    assert in_child(encode) == (words + 2, True)
