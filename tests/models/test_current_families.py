"""Today's families as backbones, composite ones among them. scripts/checks/every_model.py tries all the others."""

import inspect
from functools import cache
from types import SimpleNamespace

import pytest
import torch
import transformers
from tiny_types import (
    PLAIN,
    TAGGED,
    VOCABULARY,
    check_backbone,
    encode,
    generated,
    head_for,
    read,
    tiny_checkpoint,
    tokenizer,
)
from transformers import AutoModel, AutoModelForImageTextToText
from transformers.models.gemma3n import modeling_gemma3n

import hf_tokembed as te

COMPOSITE = ["gemma3", "gemma4", "llama4", "mllama", "qwen3_5", "t5gemma", "t5gemma2"]
TEXT_ONLY = ["gemma4_text", "llama4_text", "deepseek_v4", "exaone", "phimoe", "rembert"]


@pytest.fixture(scope="module")
def stock_of(tmp_path_factory):
    """`stock_of(kind)` is transformers' own model, from a tiny checkpoint."""
    return cache(lambda kind: tiny_checkpoint(kind, tmp_path_factory.mktemp(kind)))


@pytest.fixture
def saved(stock_of):
    return lambda kind: stock_of(kind).name_or_path


@pytest.fixture
def tok():
    return tokenizer()


@pytest.mark.parametrize("kind", COMPOSITE + TEXT_ONLY)
def test_a_family_gives_its_checkpoints_logits_takes_tags_saves_embeds_and_generates(stock_of, kind, tmp_path):
    if kind == "exaone" and kind not in transformers.CONFIG_MAPPING:
        pytest.skip("this release of transformers lacks the family")
    assert not check_backbone(stock_of(kind), head_for(stock_of(kind)), tmp_path)


@pytest.mark.parametrize("kind", ["gemma3", "llama4", "llama4_text"])
def test_embed_reads_the_hidden_states_below_the_head_of_transformers_own_model(stock_of, tok, kind):
    states = stock_of(kind)(**encode(tok, PLAIN[:1]), output_hidden_states=True).hidden_states[-1]
    found = te.embed(stock_of(kind), tok, PLAIN[:1]).with_format("torch")[0]["embedding"]
    torch.testing.assert_close(found, states[0].mean(0))


def test_embed_reads_a_model_whose_body_is_a_plain_module(tok):
    class Body(torch.nn.Embedding):
        def forward(self, input_ids, **_):
            return transformers.modeling_outputs.BaseModelOutput(last_hidden_state=super().forward(input_ids))

    class Own(transformers.PreTrainedModel):
        base_model_prefix = "embed_tokens"

    model = Own(transformers.PreTrainedConfig())
    model.embed_tokens = Body(VOCABULARY, 4)
    found = te.embed(model, tok, PLAIN[:1]).with_format("torch")[0]["embedding"]
    torch.testing.assert_close(found, model.embed_tokens.weight[tok.encode(PLAIN[0])].mean(0))


def test_gemma_3n_takes_no_tag_for_a_sound(tmp_path, monkeypatch):
    def part(config):  # The image encoder needs timm, and text never reaches it.
        return torch.nn.Linear(1, 1) if config.model_type == "gemma3n_vision" else AutoModel.from_config(config)

    monkeypatch.setattr(modeling_gemma3n, "AutoModel", SimpleNamespace(from_config=part))
    assert not check_backbone(tiny_checkpoint("gemma3n", tmp_path / "stock"), te.TokEmbedForCausalLM, tmp_path / "ours")


@pytest.mark.parametrize("kind", ["gemma4", "llama4", "qwen3_5"])
def test_a_grown_composite_model_learns_to_write_tags_and_its_backbone_is_a_whole_checkpoint(
    saved, tok, kind, tmp_path
):
    model = te.TokEmbedForCausalLM.from_backbone(saved(kind), tok)
    tok.add_tags(["A"], model=model)
    inputs = encode(tok, TAGGED)
    model(**inputs, labels=inputs["input_ids"]).loss.backward()
    assert model.get_output_embeddings().weight.grad[VOCABULARY:].any(-1).tolist() == [True, True]
    model.backbone.save_pretrained(tmp_path)
    whole, report = AutoModelForImageTextToText.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    torch.testing.assert_close(read(whole, encode(tok, PLAIN)), read(model, encode(tok, PLAIN)))


@pytest.mark.parametrize("kind", ["gemma4", "t5gemma2"])
def test_a_composite_model_is_built_from_scratch_for_a_tokenizer(saved, kind):
    chars, text_config = te.CharacterTokenizer.train(TAGGED), transformers.AutoConfig.from_pretrained(saved(kind))
    config = te.TokEmbedConfig.for_tokenizer(chars, text_config=text_config, tags=["A"])
    model = (te.TokEmbedForSeq2SeqLM if config.is_encoder_decoder else te.TokEmbedForCausalLM)(config)
    tables = {name: table for name, table in model.named_modules() if "embed_tokens" in name}
    assert [(table.num_embeddings, table.padding_idx) for table in tables.values()] == [
        (len(chars), chars.pad_token_id)
    ] * 2
    assert read(model, encode(chars, TAGGED[:1])).shape[-1] == len(chars)


@pytest.mark.parametrize(("kind", "options"), [("gemma3", {}), ("qwen3_5", {}), ("llama4", {"pool_tags": ["A"]})])
def test_a_composite_classifier_reads_each_rows_last_real_token(saved, tok, kind, options, tmp_path):
    tok.pad_token = "z"  # The head looks for it in the text model's config.
    head = te.TokEmbedForSequenceClassification
    head.from_backbone(saved(kind), tok, tags=["A"], num_labels=3, **options).save_pretrained(tmp_path)
    model = head.from_pretrained(tmp_path)
    together = read(model, encode(tok, TAGGED))
    assert together.shape == (2, 3)
    torch.testing.assert_close(together[1:], read(model, encode(tok, TAGGED[1:])))


def with_image(kind, config):
    """A prompt with an image of four tokens in it."""
    ids, vision = torch.tensor([[0, 5, *[config.image_token_id] * 4, 6, 7]]), config.vision_config
    marks = (ids == config.image_token_id).long()
    if kind == "gemma3":
        return {"input_ids": ids, "token_type_ids": marks, "pixel_values": torch.randn(1, 3, 32, 32)}
    patches = torch.randn(16, 3 * vision.temporal_patch_size * vision.patch_size**2)
    grid = torch.tensor([[1, 4, 4]])
    return {"input_ids": ids, "mm_token_type_ids": marks, "pixel_values": patches, "image_grid_thw": grid}


@pytest.mark.parametrize("kind", ["gemma3", "qwen3_5"])
def test_an_image_gives_the_checkpoints_logits_and_continuation(stock_of, tok, kind):
    stock = stock_of(kind)
    model, inputs = te.TokEmbedForCausalLM.from_backbone(stock.name_or_path, tok), with_image(kind, stock.config)
    torch.testing.assert_close(read(model, inputs), read(stock, inputs))
    torch.testing.assert_close(generated(model, inputs), generated(stock, inputs))


def test_an_image_that_only_the_head_would_read_is_refused(saved, tok):
    model = te.TokEmbedModel.from_backbone(saved("llama4"), tok)
    with pytest.raises(ValueError, match=r"'llama4' reads pixel_values only under.*TokEmbedForCausalLM"):
        model(**encode(tok, PLAIN), pixel_values=torch.zeros(1, 3, 8, 8))


@pytest.mark.parametrize("kind", ["gemma3", "t5gemma2"])
def test_a_static_cache_gives_the_same_continuation(saved, tok, kind):
    head = te.TokEmbedForCausalLM if kind == "gemma3" else te.TokEmbedForSeq2SeqLM
    model, inputs = head.from_backbone(saved(kind), tok, tags=["A"]), encode(tok, TAGGED, padding_side="left")
    torch.testing.assert_close(generated(model, inputs, cache_implementation="static"), generated(model, inputs))


@pytest.mark.skipif(
    "next_sequence_length" not in inspect.getsource(transformers.PhimoeForCausalLM.prepare_inputs_for_generation),
    reason="in this release of transformers, Phimoe itself loses the prompt when it drops its cache",
)
def test_phimoe_keeps_a_tag_open_when_it_drops_its_cache_for_longer_positions(saved, tok):
    model = te.TokEmbedForCausalLM.from_backbone(saved("phimoe"), tok, tags=["A"])
    inputs = encode(tok, TAGGED[1:])
    model.backbone.config.original_max_position_embeddings = inputs["input_ids"].shape[1]
    torch.testing.assert_close(generated(model, inputs), generated(model, inputs, use_cache=False))


def test_a_model_that_hears_is_sent_to_the_causal_head(tok, tmp_path):
    transformers.Qwen2AudioConfig().save_pretrained(tmp_path)  # transformers lists it under AutoModelForSeq2SeqLM.
    with pytest.raises(ValueError, match=r"'qwen2_audio' is not an encoder-decoder model\. Use TokEmbedForCausalLM"):
        te.TokEmbedForSeq2SeqLM.from_backbone(tmp_path, tok)
