"""transformers' model tests, bound to our classes. Run by scripts/upstream-suite, which downloads them."""

import sys
import types
import unittest
from importlib import import_module
from unittest import mock

import torch
import transformers
from transformers.models.auto import modeling_auto

import hf_tokembed as te


def mixin(module, name):
    """The class from a checkout. The source distribution imports it but leaves it out, so there it is one skip."""
    try:
        return getattr(import_module(module), name)
    except ModuleNotFoundError as error:
        if not module.startswith(error.name):
            raise
    skip = unittest.skip(f"{name} is not in transformers' source distribution; set TRANSFORMERS_CHECKOUT")
    sys.modules[module] = types.ModuleType(module)
    setattr(sys.modules[module], name, type(name, (), {f"test_all_of_{name}": skip(lambda self: None)}))
    return getattr(sys.modules[module], name)


Generation = mixin("tests.generation.test_utils", "GenerationTesterMixin")
mixin("tests.exporters.test_export", "ExportTesterMixin")
common = import_module("tests.test_modeling_common")

TAG_IDS = {"A": [95, 96], "B": [97, 98]}
SPECIAL_IDS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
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


class TestDecoder(OurSuite, Generation, unittest.TestCase):
    model_tester = Inputs("llama", intermediate_size=37)
    all_model_classes = (te.TokEmbedModel, te.TokEmbedForCausalLM)


class TestEncoderDecoder(OurSuite, Generation, unittest.TestCase):
    model_tester = Inputs("bart", decoder_layers=2, decoder_attention_heads=2, encoder_ffn_dim=37, decoder_ffn_dim=37)
    all_model_classes = (te.TokEmbedModel, te.TokEmbedForSeq2SeqLM)
    is_encoder_decoder = True
