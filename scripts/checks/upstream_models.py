"""transformers' model tests, bound to our classes. Run by scripts/upstream-suite, which downloads them.

Their generation tests are not distributed, so those at the end are our own.
"""

import copy
import sys
import types
import unittest
from importlib import import_module
from unittest import mock

import pytest
import torch
import transformers
from transformers.models.auto import modeling_auto

import hf_tokembed as te

# The common tests import these two classes, which the source distribution leaves out.
for module, name in (
    ("generation.test_utils", "GenerationTesterMixin"),
    ("exporters.test_export", "ExportTesterMixin"),
):
    sys.modules[f"tests.{module}"] = types.SimpleNamespace(**{name: type(name, (), {})})
common = import_module("tests.test_modeling_common")

TAG_IDS = {"A": [95, 96], "B": [97, 98]}
SPECIAL_IDS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
BART_SIZES = {"decoder_layers": 2, "decoder_attention_heads": 2, "encoder_ffn_dim": 37, "decoder_ffn_dim": 37}
DRAWN_ROWS = "it expects new rows at the table's mean; ours are drawn apart, so that tags differ from the start"
TASKS = {
    "MASKED_LM": te.TokEmbedForMaskedLM,
    "QUESTION_ANSWERING": te.TokEmbedForQuestionAnswering,
    "SEQ_TO_SEQ_CAUSAL_LM": te.TokEmbedForSeq2SeqLM,
    "SEQUENCE_CLASSIFICATION": te.TokEmbedForSequenceClassification,
    "TOKEN_CLASSIFICATION": te.TokEmbedForTokenClassification,
}


class Inputs:
    """What the suite calls a model tester: the sizes, and a config with a batch that holds tags and a separator."""

    batch_size, seq_length, vocab_size, is_training = 3, 7, 99, True
    hidden_size, num_hidden_layers, num_attention_heads = 32, 2, 2
    layer = types.MappingProxyType({"tag_ids": TAG_IDS, "sep_token_id": 3})

    def __init__(self, family, **settings):
        self.family, self.settings = family, settings

    def get_config(self):
        sizes = ("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads")
        settings = {name: getattr(self, name) for name in sizes} | SPECIAL_IDS | self.settings
        text_config = transformers.AutoConfig.for_model(self.family, max_position_embeddings=64, **settings)
        return te.TokEmbedConfig(text_config=text_config, **self.layer)

    def prepare_config_and_inputs_for_common(self):
        config, ids = self.get_config(), torch.randint(4, 80, (self.batch_size, self.seq_length))
        ids[:, [1, 3, 4]] = torch.tensor([*TAG_IDS["A"], 3])
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        if config.is_encoder_decoder:
            inputs |= {f"decoder_{name}": value.clone() for name, value in inputs.items()}
        return config, inputs


class OurSuite(common.ModelTesterMixin):
    def setUp(self):
        # The suite chooses a model's labels by looking up its class's name.
        for task, kind in TASKS.items():
            names = getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES")
            self.enterContext(mock.patch.dict(names, tokembed=kind.__name__))
        self.enterContext(mock.patch.dict(modeling_auto.MODEL_MAPPING_NAMES, tokembed="TokEmbedModel"))

    def test_inputs_embeds_matches_input_ids(self):
        with mock.patch.object(Inputs, "layer", {}):  # Bare token vectors equal the ids only without tags and segments.
            super().test_inputs_embeds_matches_input_ids()

    def test_load_with_mismatched_shapes(self):
        with mock.patch.object(Inputs, "layer", {}):  # It shrinks the table to below the tags' ids.
            super().test_load_with_mismatched_shapes()

    @unittest.skip(DRAWN_ROWS)
    def test_resize_tokens_embeddings(self): ...

    @unittest.skip(DRAWN_ROWS)
    def test_resize_embeddings_untied(self): ...


class TestEncoder(OurSuite, unittest.TestCase):
    model_tester = Inputs("bert", intermediate_size=37)
    all_model_classes = (te.TokEmbedModel, *(kind for kind in TASKS.values() if not kind.can_generate()))


class Generates(OurSuite, common.GenerationTesterMixin):
    """The suite asks for that base, which here is empty. `TestGeneration` does its work."""


class TestDecoder(Generates, unittest.TestCase):
    model_tester = Inputs("llama", intermediate_size=37)
    all_model_classes = (te.TokEmbedModel, te.TokEmbedForCausalLM)


class TestEncoderDecoder(Generates, unittest.TestCase):
    model_tester = Inputs("bart", **BART_SIZES)
    all_model_classes = (te.TokEmbedModel, te.TokEmbedForSeq2SeqLM)
    is_encoder_decoder = True


GENERATING = {
    "gpt2": Inputs("gpt2", initializer_range=0.3),
    "llama": Inputs("llama", intermediate_size=37, initializer_range=0.3),
    "bart": Inputs("bart", **BART_SIZES, init_std=0.3, forced_eos_token_id=None),
    "t5": Inputs("t5", d_ff=37, d_kv=16, num_decoder_layers=2, decoder_start_token_id=0),
}
WAYS = {
    "greedy": {},
    "sampling": {"do_sample": True, "top_k": 20, "num_return_sequences": 2},
    "beams": {"num_beams": 3, "num_return_sequences": 2},
    "sampled beams": {"num_beams": 2, "do_sample": True},
}
CACHES = {"dynamic": {}, "static": {"cache_implementation": "static"}, "none": {"use_cache": False}}
# A tag is left open, a segment begins, and the second row is padded on the left.
PROMPTS = torch.tensor([[10, 95, 11, 3, 12, 10, 95, 11], [0, 0, 0, 97, 13, 98, 3, 14]])
MARKS = [3, *TAG_IDS["A"], *TAG_IDS["B"]]


class LayerByLoop(torch.nn.Module):
    """A token table that adds segments and tags one token at a time. It must be given whole rows."""

    def __init__(self, table, segments):
        super().__init__()
        self.table, self.segments = table, segments

    def forward(self, input_ids):
        opener_of = {closer: opener for opener, closer in TAG_IDS.values()}
        vectors = self.table(input_ids).clone()
        for row, ids in zip(vectors, input_ids.tolist(), strict=True):
            opened, segment = [], 0
            for vector, id_ in zip(row, ids, strict=True):
                vector += self.segments[min(segment, len(self.segments) - 1)]
                if id_ in opener_of.values():
                    opened.append(id_)
                elif opener_of.get(id_) in opened:
                    opened.remove(opener_of[id_])
                elif id_ not in opener_of:
                    vector += self.table(torch.tensor(opened, dtype=torch.long)).sum(0)
                segment += id_ == 3
        return vectors


def generating(family, seed=0):
    """Our model, a copy of its stock backbone, and another copy with the layer written out in its table."""
    torch.manual_seed(seed)
    config = GENERATING[family].get_config()
    model = (te.TokEmbedForSeq2SeqLM if config.is_encoder_decoder else te.TokEmbedForCausalLM)(config).eval()
    segments = model.embedding.segment_embeddings.weight.data
    segments[1:].normal_(std=0.3)
    stock = model.backbone.base_model if family == "t5" else model.backbone
    stock, by_loop = copy.deepcopy(stock), copy.deepcopy(stock)
    reader = by_loop.get_encoder() if config.is_encoder_decoder else by_loop.base_model
    reader.set_input_embeddings(LayerByLoop(reader.get_input_embeddings(), segments))
    return model, stock, by_loop


def generated(model, prompts, marks=True, **options):
    """With `marks`, tags and separators are pushed up, so that the model opens and closes some as it writes."""
    torch.manual_seed(1)
    steering = {"sequence_bias": [[[id_], 3.0] for id_ in MARKS], "repetition_penalty": 1.5} if marks else {}
    return model.generate(
        prompts,
        attention_mask=(prompts != 0).long(),
        max_new_tokens=10,
        suppress_tokens=[0, 2] if marks else [0, 2, *MARKS],
        output_logits=True,
        return_dict_in_generate=True,
        **steering | options,
    )


def assert_same_output(found, expected):
    assert torch.equal(found.sequences, expected.sequences)
    torch.testing.assert_close(found.logits, expected.logits, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("family", GENERATING)
class TestGeneration:
    @pytest.fixture(autouse=True)
    def _no_gradients(self):
        with torch.no_grad():
            yield

    @pytest.mark.parametrize("cache", CACHES)
    @pytest.mark.parametrize("way", WAYS)
    def test_plain_text_continues_as_in_the_stock_backbone(self, family, way, cache):
        model, stock, _ = generating(family)
        plain = PROMPTS.masked_fill(torch.isin(PROMPTS, torch.tensor(MARKS)), 20)
        assert_same_output(*(generated(each, plain, False, **WAYS[way], **CACHES[cache]) for each in (model, stock)))

    @pytest.mark.parametrize("cache", CACHES)
    @pytest.mark.parametrize("way", WAYS)
    def test_tagged_text_continues_as_with_the_layer_written_out(self, family, way, cache):
        model, stock, by_loop = generating(family)
        expected = generated(by_loop, PROMPTS, **WAYS[way], use_cache=False)
        assert torch.isin(expected.sequences[:, -10:-1], torch.tensor(MARKS)).any()
        assert not torch.allclose(generated(stock, PROMPTS, **WAYS[way]).logits[0], expected.logits[0], atol=1e-2)
        assert_same_output(generated(model, PROMPTS, **WAYS[way], **CACHES[cache]), expected)

    def test_padding_changes_nothing(self, family):
        model, _, _ = generating(family)
        # BART numbers positions from the row's start, so it is padded on the right.
        padded = PROMPTS[1:].roll(-3, 1) if family == "bart" else PROMPTS[1:]
        found, alone = generated(model, padded), generated(model, PROMPTS[1:, 3:])
        assert torch.equal(found.sequences[:, -10:], alone.sequences[:, -10:])
        torch.testing.assert_close(found.logits, alone.logits, atol=2e-4, rtol=1e-4)

    @pytest.mark.parametrize("helper", ["itself", "another of ours", "a stock model", "the prompt"])
    def test_assisted_decoding_gives_the_greedy_output(self, family, helper):
        model, _, by_loop = generating(family)
        other, stock, _ = generating(family, seed=2)
        assistants = {"itself": copy.deepcopy(model), "another of ours": other, "a stock model": stock}
        options = {"assistant_model": assistants[helper]} if helper in assistants else {"prompt_lookup_num_tokens": 3}
        assert_same_output(generated(model, PROMPTS[:1], **options), generated(by_loop, PROMPTS[:1], use_cache=False))
