"""Our tokenizers are fast tokenizers to other libraries, and no subclass's own way of tokenizing is lost in silence."""

import abc
import json

import llguidance
import llguidance.hf
import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import StaticEmbedding
from transformers.tokenization_utils_base import PaddingStrategy, TruncationStrategy

import hf_tokembed as te
from hf_tokembed.tokenization.door import admit

SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", "Łódź"]}, "old": {"type": "boolean"}},
    "required": ["city", "old"],
    "additionalProperties": False,
}


@pytest.fixture(scope="module")
def byte_level():
    return transformers.GPT2Tokenizer().train_new_from_iterator(["a cafe in Oslo is true"] * 3, 280)


@pytest.fixture(params=["wordpiece", "characters", "tagged"])
def each(request, tiny, byte_level):
    if request.param == "tagged":
        return te.load_tokenizer(byte_level, pad_token=byte_level.eos_token)
    return tiny if request.param == "wordpiece" else te.CharacterTokenizer.train("un cafe")


def test_each_class_is_both_kinds_of_tokenizer_and_its_inherited_methods_work(each):
    assert isinstance(each, transformers.PreTrainedTokenizer)
    assert isinstance(each, transformers.PreTrainedTokenizerFast)
    assert each
    before = each.encode("un cafe")
    each.update_post_processor()
    each.set_truncation_and_padding(PaddingStrategy.MAX_LENGTH, TruncationStrategy.LONGEST_FIRST, 20, 0, None, None)
    assert len(each.backend_tokenizer.encode("un cafe")) == 20
    assert each.encode("un cafe") == before  # as in stock, a call goes by its own options


def test_update_post_processor_puts_a_new_bos_token_in_the_rows(byte_level):
    ours = te.load_tokenizer(byte_level, add_bos_token=True)
    ours.add_special_tokens({"bos_token": "<start>"})
    ours.update_post_processor()
    assert ours("a").tokens() == ["<start>", "a"]


def test_a_character_tokenizer_trains_anew_with_its_settings_and_tags():
    old = te.CharacterTokenizer.train("ab", add_eos_token=True, padding_side="left")
    old.add_tags("A")
    new = old.train_new_from_iterator([["x<A>y</A>"]], 100)
    assert new("<A>x</A>y").tokens() == ["<BOS>", "<A>", "x", "</A>", "y", "<EOS>"]
    assert (new.padding_side, new.vocab_size) == ("left", 5)


def test_a_static_embedding_takes_each_class(each):
    table = torch.randn(len(each), 4)
    found = SentenceTransformer(modules=[StaticEmbedding(each, table)], device="cpu").encode("un cafe")
    np.testing.assert_allclose(found, table[each.encode("un cafe", add_special_tokens=False)].mean(0), atol=1e-6)


def test_llguidance_holds_our_causal_model_to_a_schema(byte_level, tmp_path):
    tok = te.load_tokenizer(byte_level, tags="LOC")
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=len(byte_level), n_embd=8, n_layer=1, n_head=1, eos_token_id=0)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)
    model = te.TokEmbedForCausalLM.from_backbone(tmp_path, tok)
    grammar = llguidance.LLMatcher.grammar_from_json_schema(SCHEMA, {"whitespace_flexible": False})
    matcher = llguidance.LLMatcher(llguidance.hf.from_tokenizer(tok), grammar)
    prompt = tok("a cafe in <LOC>Oslo</LOC>", return_tensors="pt")
    start = prompt["input_ids"].shape[1]

    def allowed(_, ids):
        assert len(ids) == start or matcher.consume_token(int(ids[-1]))
        return np.flatnonzero(np.frombuffer(matcher.compute_logit_bias(), np.uint8)).tolist()

    ids = model.generate(**prompt, prefix_allowed_tokens_fn=allowed, max_new_tokens=60, do_sample=True)
    written = json.loads(tok.decode(ids[0, start:], skip_special_tokens=True))
    assert written["city"] in ("Oslo", "Łódź")
    assert isinstance(written["old"], bool)


@pytest.mark.parametrize("method", ["tokenize", "encode", "decode", "_convert_encoding", "apply_chat_template"])
def test_a_stock_subclass_that_overrides_a_method_is_refused_by_name(method, tiny):
    kind = type("Mine", (transformers.BertTokenizer,), {method: lambda self, *args, **kwargs: None})
    with pytest.raises(ValueError, match=rf"Mine has rules of its own \({method}\)"):
        te.load_tokenizer(kind(tiny.get_vocab()))


def test_our_subclass_keeps_its_override_or_is_refused_by_name(tiny):
    class Reversed(te.WordPieceTokenizer, abc.ABC):
        def _encode_plus(self, text, *args, **kwargs):
            return super()._encode_plus(text[::-1], *args, **kwargs)

    tok = Reversed(tiny.get_vocab())
    assert te.load_tokenizer(tok).encode("efac") == tiny.encode("cafe")
    for take in (admit, te.TaggedTokenizer):
        with pytest.raises(ValueError, match=r"Reversed .*_encode_plus"):
            take(tok)


@pytest.mark.parametrize("hook", ["_tokenize", "prepare_for_tokenization"])
def test_a_hook_that_would_never_run_is_refused_as_the_class_is_made(hook):
    with pytest.raises(TypeError, match=f"Mine overrides {hook}"):
        type("Mine", (te.WordPieceTokenizer,), {hook: lambda self, text: text})
