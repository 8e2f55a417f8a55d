"""A column that the model needs arrives, or the model says that it did not."""

import copy
import inspect
import pickle

import pytest
import torch
from datasets import Dataset
from peft import LoraConfig, get_peft_model
from tiny_models import HEADS, encode, stock_config, trainer, word_pieces
from transformers import DataCollatorWithFlattening, pipeline

import hf_tokembed as te

TEXT = "a <A> b </A>"


@pytest.fixture
def spanned():
    return te.load_tokenizer(word_pieces("A"), tag_tokens=False)


def test_a_model_without_tag_tokens_refuses_input_that_lost_its_spans(checkpoint, spanned):
    model = te.TokEmbedForCausalLM.from_backbone(checkpoint("gpt2", "CausalLM"), spanned)
    for call in (
        lambda: pipeline("text-generation", model, tokenizer=spanned, device="cpu")(TEXT, max_new_tokens=2),
        lambda: model(**DataCollatorWithFlattening()([spanned(TEXT), spanned("c")])),
        lambda: model(**encode(spanned, TEXT, tag_tokens=True)),
        lambda: model.generate(torch.tensor([[5]]), max_new_tokens=2),
    ):
        with pytest.raises(ValueError, match=r"built for tag_tokens=False, but its input has no tag_spans.*generate"):
            call()


@pytest.mark.parametrize("options", [{}, {"use_cache": False}, {"num_beams": 2}, {"guidance_scale": 2.0}])
def test_it_generates_from_a_prompt_with_spans_or_from_none(checkpoint, spanned, options):
    model = te.TokEmbedForCausalLM.from_backbone(checkpoint("gpt2", "CausalLM"), spanned)
    assert model.generate(**encode(spanned, TEXT), max_new_tokens=3, **options).shape == (1, 7)
    assert model.generate(max_new_tokens=3, **options).shape == (1, 4)


def test_a_model_that_would_not_read_the_spans_does_without_them(checkpoint, spanned):
    ids = encode(spanned, TEXT).input_ids
    assert te.TokEmbedModel.from_backbone(checkpoint("bert"), spanned, use_tags=False)(ids)[0].shape == (1, 4, 16)
    kind = te.TokEmbedForSequenceClassification
    with pytest.raises(ValueError, match="no tag_spans"):
        kind.from_backbone(checkpoint("bert"), spanned, use_tags=False, pool_tags=["A"])(ids)


@pytest.mark.parametrize("adapted", [False, True])
@pytest.mark.parametrize(
    ("family", "options", "column", "values"),
    [
        ("longformer", {"attention_window": 4}, "global_attention_mask", [0, 1, 0, 0]),
        ("layoutlm", {}, "bbox", [[1, 2, 3, 4]] * 4),
    ],
)
def test_trainer_passes_on_a_column_that_only_the_backbone_names(
    tok, tmp_path, family, options, column, values, adapted
):
    config = te.TokEmbedConfig.for_tokenizer(tok, text_config=stock_config(family, **options))
    model, ids = te.TokEmbedForTokenClassification(config).eval(), encode(tok, "a b").input_ids
    given, without = (model(ids, **more).logits.detach() for more in ({column: torch.tensor([values])}, {}))
    assert not torch.allclose(given, without)
    rows = Dataset.from_dict({"input_ids": ids.tolist(), column: [values], "text": ["a b"]})
    model = get_peft_model(model, LoraConfig(target_modules=["query"])) if adapted else model
    torch.testing.assert_close(torch.from_numpy(trainer(model, rows, tmp_path).predict(rows).predictions), given)


def test_each_model_names_only_its_own_backbones_columns(tok):
    layout, plain = (
        te.TokEmbedModel(te.TokEmbedConfig.for_tokenizer(tok, text_config=stock_config(family)))
        for family in ("layoutlm", "bert")
    )
    for model in (layout, copy.deepcopy(layout), pickle.loads(pickle.dumps(layout))):
        assert "bbox" in inspect.signature(model.forward).parameters
    assert "bbox" not in inspect.signature(plain.forward).parameters


@pytest.mark.parametrize(
    ("head", "column"),
    [
        *((head, "target_spans") for head in HEADS if head != "Model"),
        ("QuestionAnswering", "labels"),
        ("TokenClassification", "span_labels"),
        ("SequenceClassification", "start_positions"),
    ],
)
def test_a_label_column_that_the_head_does_not_read_is_an_error(build, tok, head, column):
    model = build("gpt2" if head == "CausalLM" else "bert", head)
    inputs = {**encode(tok, "a b"), column: torch.tensor([[[1, 2]]])}
    with pytest.raises(ValueError, match=f"TokEmbedFor{head} does not read {column}. It learns from"):
        model(**inputs)
    assert torch.equal(model.base_model(**inputs)[0], model.base_model(**encode(tok, "a b"))[0])


@pytest.mark.parametrize("drawn", ["<A>", "</A>", "[SEP]"])
def test_a_tag_or_separator_that_masking_drew_at_random_marks_nothing(build, tok, drawn):
    model, ids = build("bert", "MaskedLM"), encode(tok, "<A> a b c </A> d").input_ids
    labels, noisy = torch.full_like(ids, -100), ids.clone()
    labels[0, 3], noisy[0, 3] = ids[0, 3], tok.convert_tokens_to_ids(drawn)
    assert torch.equal(model(noisy, labels=labels).logits, model(ids).logits)
