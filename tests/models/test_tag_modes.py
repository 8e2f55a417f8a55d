"""Declaring tags with a model, and input that does not fit it."""

import json
import warnings

import pytest
import torch
from tiny_models import encode, letters, stock_config, word_pieces
from transformers import AutoModel, pipeline

import hf_tokembed as te

TEXT = "a <A> b </A>"


def no_warning():
    return warnings.catch_warnings(action="error", category=UserWarning)


@pytest.fixture(params=["from_backbone", "for_tokenizer"])
def configure(request, checkpoint):
    if request.param == "for_tokenizer":
        return lambda tok, **options: te.TokEmbedConfig.for_tokenizer(tok, text_config=stock_config("bert"), **options)
    return lambda tok, **options: te.TokEmbedModel.from_backbone(checkpoint("bert"), tok, **options).config


@pytest.mark.parametrize("make", [letters, word_pieces])
@pytest.mark.parametrize(("tags", "order"), [(set("EBDCA"), "ABCDE"), (["B", "A", "B"], "BA"), ("PER", ["PER"])])
def test_tags_get_ids_in_their_order_and_a_set_is_sorted(configure, make, tags, order):
    tok = make()
    assert configure(tok, tags=tags).tag_ids == {name: [31 + 2 * i, 32 + 2 * i] for i, name in enumerate(order)}
    assert tok.convert_tokens_to_ids([f"<{name}>" for name in order]) == list(range(31, 31 + 2 * len(order), 2))


@pytest.mark.parametrize("make", [letters, word_pieces])
@pytest.mark.parametrize("fault", [{"pool_tags": ["B"]}, {"max_segments": -1}, {"tags": ["A", "b c"]}])
def test_a_failure_leaves_the_tokenizer_unchanged(configure, make, fault):
    tok = make()
    with pytest.raises(ValueError, match=r"pool_tags|max_segments|b c"):
        configure(tok, **{"tags": ["A"]} | fault)
    assert tok.get_vocab() == make().get_vocab()


@pytest.mark.parametrize("mode", [True, False])
def test_a_model_records_its_mode_and_takes_tag_spans_in_either(configure, tmp_path, mode):
    tok = word_pieces("A")
    tok.tag_tokens = mode
    te.TokEmbedModel(configure(tok)).save_pretrained(tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["tokembed_format"] == 3
    model = AutoModel.from_pretrained(tmp_path)
    assert model.config.tag_tokens is mode
    with no_warning():
        model(**encode(tok, TEXT))
        tagged, plain = (model(**encode(tok, text, tag_tokens=False))[0] for text in (TEXT, "a b"))
    assert not torch.allclose(tagged, plain)


def test_a_model_of_unknown_mode_takes_both_until_it_adopts_tags(configure):
    tok = word_pieces("A")
    model = te.TokEmbedModel(configure(tok))
    model.config.tag_tokens = None
    with no_warning():
        for mode in (True, False):
            model(**encode(tok, TEXT, tag_tokens=mode))
    tok.tag_tokens = False
    tok.add_tags(["B"], model=model)
    assert model.config.tag_tokens is False


def test_our_folder_takes_another_mode_only_when_asked(checkpoint, tmp_path):
    tok = word_pieces("A")
    tok.tag_tokens = False
    te.TokEmbedModel.from_backbone(checkpoint("bert"), tok).save_pretrained(tmp_path)
    assert te.TokEmbedModel.from_backbone(tmp_path, tok).config.tag_tokens is False
    with pytest.raises(ValueError, match=r"built for tag_tokens=False.*give from_backbone tag_tokens=True"):
        te.TokEmbedModel.from_backbone(tmp_path, word_pieces())
    assert te.TokEmbedModel.from_backbone(tmp_path, word_pieces(), tag_tokens=True).config.tag_tokens


def test_our_folder_warns_of_a_larger_vocabulary(checkpoint, tmp_path):
    te.TokEmbedModel.from_backbone(checkpoint("bert"), word_pieces()).save_pretrained(tmp_path / "plain")
    larger = te.WordPieceTokenizer(vocab=word_pieces().get_vocab() | {"ab": 31})
    with pytest.warns(UserWarning, match="32 tokens, but .* was trained with 31"):
        te.TokEmbedModel.from_backbone(tmp_path / "plain", larger)


class OnAccelerator(torch.Tensor):
    """Stands in for a tensor on a GPU, and notes each call that would make the host wait for one."""

    is_cpu = False
    waits = []  # noqa: RUF012

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function.__name__ in ("__bool__", "__int__", "item", "tolist", "nonzero", "isin"):
            cls.waits.append(function.__name__)
        return super().__torch_function__(function, types, args, kwargs)


def on_accelerator(inputs):
    return {name: value.as_subclass(OnAccelerator) for name, value in inputs.items()}


@pytest.mark.parametrize("mode", [True, False])
def test_off_the_cpu_the_layer_waits_for_values_ever_more_seldom(mode):
    tok, waited = word_pieces("A"), []
    tok.tag_tokens = mode
    model = te.TokEmbedModel(te.TokEmbedConfig.for_tokenizer(tok, embedding_dim=4))
    for call in range(1, 21):
        OnAccelerator.waits.clear()
        model(**on_accelerator(encode(tok, TEXT, return_segment_ids=True)))
        waited += [call] * bool(OnAccelerator.waits)
    assert waited == [1, 2, 4, 8, 16]


def test_off_the_cpu_the_first_call_names_faults(checkpoint):
    tok = word_pieces("A")
    model = te.TokEmbedForCausalLM.from_backbone(checkpoint("gpt2", "CausalLM"), tok)
    inputs = on_accelerator(encode(tok, TEXT, tag_tokens=False))
    inputs["tag_spans"][0, 0, 1] = 99
    with pytest.raises(ValueError, match="Row 0 has"):
        model.generate(**inputs, max_new_tokens=1)


def test_the_first_row_that_lacks_a_pooled_tag_draws_a_warning(build, tok):
    model = build("bert", "SequenceClassification", pool_tags=["A", "B"])
    whole = "<A> a </A> <B> b </B>"
    with no_warning():
        model(**encode(tok, whole))
    with pytest.warns(UserWarning, match="Row 1 .* inside <B>"):
        model(**encode(tok, [whole, TEXT]))
    with no_warning():
        model(**encode(tok, "a"))


@pytest.mark.parametrize("use_tags", [True, False])
@pytest.mark.parametrize("first", ["c d e f <A> g </A>", "c d <A> g </A>"], ids=["on padding", "on another word"])
def test_spans_that_a_pipeline_leaves_behind_under_left_padding_are_refused(checkpoint, use_tags, first):
    tok, texts = word_pieces("A"), [first, TEXT]
    tok.padding_side, tok.tag_tokens = "left", False
    kind = te.TokEmbedForSequenceClassification
    model = kind.from_backbone(checkpoint("llama"), tok, pool_tags=["A"], use_tags=use_tags)
    run = pipeline("text-classification", model, tokenizer=tok, device="cpu")
    with pytest.raises(ValueError, match=r"Row 1: the tag span \[2, 3, 31\] lies over padding.*batch_size=1"):
        run(texts, tag_tokens=False, batch_size=2)
    scores = model(**encode(tok, texts, tag_tokens=False)).logits.softmax(-1).amax(-1)
    torch.testing.assert_close(torch.tensor([answer["score"] for answer in run(texts, tag_tokens=False)]), scores)
