import copy

import pytest
import torch
import transformers
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig

from hf_tokembed.grow import grow, grow_for_tags

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
ENCODER = SMALL | {"intermediate_size": 16}
FAMILIES = {
    "bert": ("AutoModelForMaskedLM", ENCODER),
    "distilbert": ("AutoModelForMaskedLM", SMALL | {"hidden_dim": 16}),
    "roberta": ("AutoModelForMaskedLM", ENCODER),
    "mpnet": ("AutoModelForMaskedLM", ENCODER),
    "albert": ("AutoModelForMaskedLM", ENCODER | {"embedding_size": 8}),
    "electra": ("AutoModelForMaskedLM", ENCODER | {"embedding_size": 8}),
    "mobilebert": ("AutoModelForMaskedLM", ENCODER | {"embedding_size": 8, "intra_bottleneck_size": 8}),
    "deberta-v2": ("AutoModelForMaskedLM", ENCODER),
    "esm": ("AutoModelForMaskedLM", ENCODER),
    "gpt2": ("AutoModelForCausalLM", SMALL),
    "llama": ("AutoModelForCausalLM", ENCODER),
    "bart": ("AutoModelForSeq2SeqLM", {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1}),
}
IDS = torch.tensor([[4, 5, 6, 7]])


def tiny(family="bert", tied=True, auto=None):
    torch.manual_seed(0)
    default_auto, sizes = FAMILIES[family]
    special = {"pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
    config = AutoConfig.for_model(family, vocab_size=20, tie_word_embeddings=tied, **sizes, **special)
    model = getattr(transformers, auto or default_auto).from_config(config).eval()
    # A fresh bias is all zeros, which any rule for its new entries would match.
    for tensor in [*model.parameters(), *model.buffers()]:
        if tensor.numel() == 20:
            tensor.data.normal_()
    return model


def assert_same_weights(model, other):
    torch.testing.assert_close(model.state_dict(), other.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("tied", [True, False])
def test_a_new_token_reads_and_scores_as_the_mean_of_its_pieces(family, tied, tmp_path):
    model = tiny(family, tied)
    table, logits = model.get_input_embeddings().weight.clone(), model(IDS).logits
    grow(model, 23, {20: [4, 5, 5], 21: [9], 22: [6]})

    assert torch.equal(model.get_input_embeddings().weight[:20], table)
    torch.testing.assert_close(model.get_input_embeddings().weight[20], table[[4, 5, 5]].mean(0))
    expected = torch.cat([logits, logits[..., [4, 5, 5]].mean(-1, keepdim=True), logits[..., [9, 6]]], -1)
    torch.testing.assert_close(model(IDS).logits, expected)
    torch.testing.assert_close(model(torch.tensor([[4, 5, 22, 7]])).logits, expected)
    assert (model.get_output_embeddings().weight is model.get_input_embeddings().weight) == tied

    model.save_pretrained(tmp_path)
    torch.testing.assert_close(type(model).from_pretrained(tmp_path)(IDS).logits, expected)


def test_tag_rows_are_drawn_apart_with_the_covariance_of_the_table():
    model = tiny(auto="AutoModel")
    table = model.get_input_embeddings().weight
    table.data = table.data * 50 + 3
    old = table.clone()
    grow_for_tags(model, 2020)
    new = model.get_input_embeddings().weight[20:]
    torch.testing.assert_close(new.T.cov(), old.T.cov(correction=0), rtol=0, atol=0.15)
    torch.testing.assert_close(new.mean(0), old.mean(0), rtol=0, atol=0.1)


def test_a_padded_table_keeps_its_size_and_lends_its_spare_rows():
    model = tiny()
    old = model.get_input_embeddings().weight.clone()
    grow(model, 18, {17: [4]})
    assert torch.equal(model.get_input_embeddings().weight, old[[*range(17), 4, 18, 19]])


def test_dtype_and_freezing_are_kept():
    model = tiny(tied=False).to(torch.bfloat16).requires_grad_(False)
    grow(model, 22, {20: [4, 5]})
    assert {(weight.dtype, weight.requires_grad) for weight in model.parameters()} == {(torch.bfloat16, False)}
    assert model(IDS).logits.shape == (1, 4, 22)


@pytest.mark.parametrize("tied", [True, False])
def test_a_failure_midway_leaves_the_model_as_it_was(tied):
    model = tiny(tied=tied)
    before = copy.deepcopy(model)
    with pytest.raises((IndexError, RuntimeError)):
        grow(model, 22, {20: [4], 21: [99]})
    assert_same_weights(model, before)
    assert model.config.vocab_size == model.get_input_embeddings().num_embeddings == 20
    assert torch.equal(model(IDS).logits, before(IDS).logits)


def test_a_width_equal_to_the_vocabulary_size_does_not_grow():
    config = AutoConfig.for_model("bert", vocab_size=16, **ENCODER | {"intermediate_size": 17})
    model = transformers.AutoModelForMaskedLM.from_config(config)
    grow_for_tags(model, 18)
    head = model.get_output_embeddings()
    assert (head.in_features, head.out_features, model.config.hidden_size, model.config.vocab_size) == (16, 18, 16, 18)
    assert model(IDS).logits.shape == (1, 4, 18)


def test_training_goes_on_after_growth_while_an_old_loss_is_held():
    model = tiny()
    old_loss = model(IDS, labels=IDS).loss
    old_loss.backward()
    grow_for_tags(model, 22)
    model(IDS + 14, labels=IDS + 14).loss.backward()
    assert model.get_input_embeddings().weight.grad[21].any()


def test_the_model_inside_a_peft_wrapper_grows():
    model = get_peft_model(tiny(), LoraConfig(r=2, target_modules=["query"]))
    grow_for_tags(model, 22)
    assert model(IDS + 14).logits.shape == (1, 4, 22)


def test_what_cannot_be_grown_is_refused():
    with pytest.raises(TypeError, match="model= is a str"):
        grow_for_tags("bert-base-uncased", 30)
    with pytest.raises(ValueError, match="without values"):
        grow_for_tags(tiny().to("meta"), 30)
