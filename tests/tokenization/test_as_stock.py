"""What other libraries see of a tokenizer, beyond its ids: parameters, result objects, the backend and `pad`."""

import inspect
import pickle

import pytest

import hf_tokembed as te

# docs/switching.md lists these, but for `model`, which is the class of stock's own pieces.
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


@pytest.mark.parametrize("kind", [te.WordPieceTokenizer, te.CharacterTokenizer])
def test_every_method_has_stocks_parameters(kind, stock_bert):
    tok = kind(["[UNK]", "a"])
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
        lambda b, c: [(copy := pickle.loads(pickle.dumps(b)))[0] in copy.encodings, copy[0] == copy[1]],
    ],
)
def test_encodings_serve_as_a_list(use, shared_bert, stock_bert):
    assert use(shared_bert(TEXTS), shared_bert(TEXTS)) == use(stock_bert(TEXTS), stock_bert(TEXTS))


@pytest.mark.parametrize("kind", [te.WordPieceTokenizer, te.CharacterTokenizer])
def test_offline_and_uncached_the_error_says_that_the_hub_was_not_reached(kind, tmp_path):
    with pytest.raises(OSError, match="couldn't connect"):
        kind.from_pretrained("google-bert/bert-base-uncased", cache_dir=tmp_path, local_files_only=True)
