"""The layer inside the backbone's own table lookup."""

import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from peft import LoraConfig, get_peft_model
from tiny_models import PLAIN, TAGGED, encode, needs_later_torch, stock_config
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import CheckpointImpl, checkpoint_wrapper

import hf_tokembed as te


def compiled_anew(model):
    """As one graph where torch can, and otherwise in pieces."""
    torch.compiler.reset()
    return torch.compile(model, fullgraph=torch.__version__ >= "2.13", backend="eager")


def layer_output(model, ids):
    return model.embedding(ids, token_embeddings=model.get_input_embeddings())


@pytest.mark.parametrize("family", ["xlnet", "longformer", "gpt2", "ctrl"])
@pytest.mark.parametrize("rows", [2, 7], ids=["wide", "square"])
def test_a_backbone_that_turns_pads_or_scales_its_ids_gets_the_layers_output(tok, family, rows):
    text_config = stock_config(family, attention_window=4, dff=16)
    model = te.TokEmbedModel(te.TokEmbedConfig.for_tokenizer(tok, text_config=text_config, tags=["A"])).eval()
    torch.nn.init.normal_(model.embedding.segment_embeddings.weight)
    inputs = encode(tok, ["<A> a </A> [SEP] b", *["c [SEP] <A> d e"] * (rows - 1)], return_token_type_ids=False)
    expected = model(inputs_embeds=layer_output(model, inputs.input_ids), attention_mask=inputs.attention_mask)[0]
    torch.testing.assert_close(model(**inputs)[0], expected)


def test_a_hook_that_is_put_on_the_table_later_acts_once_and_on_the_token_vectors(build, tok):
    model, ids = build("bert"), encode(tok, TAGGED).input_ids
    before = model(ids)[0]
    model.get_input_embeddings().register_forward_hook(lambda table, args, vectors: 3 * vectors)
    torch.testing.assert_close(model(ids)[0], model(inputs_embeds=layer_output(model, ids))[0])
    assert not torch.allclose(model(ids)[0], before)


def test_the_backbone_alone_stays_plain_also_after_a_failed_call(build, tok):
    model, ids = build("bert"), encode(tok, TAGGED[0]).input_ids
    stock = model.backbone.bert
    plain = stock(inputs_embeds=model.get_input_embeddings()(ids))[0]
    kept = model(ids)[0]
    with stock.register_forward_pre_hook(lambda *_: 1 / 0), pytest.raises(ZeroDivisionError):
        model(ids)
    assert torch.equal(stock(ids)[0], plain)
    assert not torch.allclose(kept, plain)


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=needs_later_torch)])
def test_threads_that_meet_before_the_lookup_each_get_their_own_tags(build, tok, compiled):
    model = build("bert")
    stock = model.backbone.bert
    ids = [encode(tok, text).input_ids for text in ("<A> a </A> b", "a [SEP] <B> b")]
    calls = [lambda: model(ids[0])[0], lambda: model(ids[1])[0], lambda: stock(ids[0])[0]]
    expected, meeting = [call() for call in calls], threading.Barrier(len(calls), timeout=120)
    if compiled:
        stock.embeddings.compile(backend="eager", fullgraph=True)
    stock.register_forward_pre_hook(lambda _, args: (meeting.wait(), args)[1])
    with ThreadPoolExecutor(len(calls)) as pool:
        torch.testing.assert_close(list(pool.map(lambda call: call(), calls)), expected)


@needs_later_torch
def test_a_compiled_model_serves_other_threads(build, tok):
    model, ids = build("bert"), encode(tok, TAGGED[0]).input_ids
    compiled, expected = torch.compile(model, fullgraph=True, backend="eager"), model(ids)[0]
    torch.testing.assert_close(compiled(ids)[0], expected)
    with ThreadPoolExecutor(2) as pool:
        torch.testing.assert_close(list(pool.map(lambda _: compiled(ids)[0], range(4))), [expected] * 4)


@pytest.mark.parametrize("family", ["t5", "bart"])
def test_a_decoder_on_the_encoders_very_table_gets_plain_tokens(build, tok, family):
    model, ids = build(family, "Seq2SeqLM"), encode(tok, TAGGED[0]).input_ids
    table = model.get_input_embeddings()
    model.set_input_embeddings(table)
    assert model.get_decoder().get_input_embeddings() is model.get_encoder().get_input_embeddings()
    expected = model(inputs_embeds=layer_output(model, ids), decoder_inputs_embeds=table(ids)).logits
    torch.testing.assert_close(model(ids, decoder_input_ids=ids).logits, expected)


@pytest.mark.parametrize("how", list(CheckpointImpl))
def test_checkpointing_the_module_around_the_table_gives_the_same_gradients(build, tok, how):
    model, batches = build("bert", "MaskedLM"), [encode(tok, texts).input_ids for texts in (TAGGED, TAGGED[::-1])]

    def gradients():
        model.zero_grad()
        sum(model(ids, labels=ids).loss for ids in batches).backward()  # Two calls are waiting for one backward pass.
        return [weight.grad for weight in model.parameters()]

    class Inner(torch.nn.Module):
        def forward(self, _, **inputs):
            repeats.append(1)
            return type(embeddings).forward(embeddings, **inputs)

    expected, embeddings, repeats = gradients(), model.backbone.bert.embeddings, []
    wrapped = checkpoint_wrapper(Inner(), how)
    # Reentrant checkpointing reaches no weight unless an input needs a gradient.
    embeddings.forward = lambda **inputs: wrapped(torch.ones(1, requires_grad=True), **inputs)
    torch.testing.assert_close(gradients(), expected)
    assert len(repeats) == 4


@needs_later_torch
@pytest.mark.parametrize("adapter", [{"trainable_token_indices": [31]}, {"target_modules": ["word_embeddings"]}])
def test_a_table_that_peft_has_replaced_compiles_at_its_first_call(build, tok, adapter):
    model, ids = build("bert"), encode(tok, TAGGED).input_ids
    model = get_peft_model(model, LoraConfig(**{"target_modules": ["query"]} | adapter)).get_base_model()
    for weight in model.get_input_embeddings().parameters():
        torch.nn.init.normal_(weight)
    torch.testing.assert_close(compiled_anew(model)(ids)[0], model(inputs_embeds=layer_output(model, ids))[0])


def test_a_table_with_a_later_hook_compiles_at_its_first_call(build, tok):
    model, batches = build("bloom"), [encode(tok, texts).input_ids for texts in (TAGGED, TAGGED[::-1], TAGGED)]
    model.get_input_embeddings().register_forward_hook(lambda table, args, vectors: 3 * vectors)
    compiled = compiled_anew(model)
    found = [compiled(ids)[0] for ids in batches]
    torch.testing.assert_close(found, [model(inputs_embeds=layer_output(model, ids))[0] for ids in batches])


@pytest.mark.parametrize("copy_of", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_uses_its_own_layer_and_table(build, tok, copy_of):
    model, ids = build("bert"), encode(tok, TAGGED).input_ids
    expected, twin = model(ids)[0], copy_of(model)
    for weight in model.parameters():
        torch.nn.init.zeros_(weight)
    assert torch.equal(twin(ids)[0], expected)


@needs_later_torch
@pytest.mark.parametrize("strict", [False, True])
def test_an_encoder_decoder_exports_with_the_layer(build, tok, strict):
    model, ids = build("t5", "Seq2SeqLM"), encode(tok, TAGGED).input_ids
    inputs, other = (
        {"input_ids": each, "decoder_input_ids": ids + 0, "use_cache": False} for each in (ids, ids.flip(0))
    )
    program = torch.export.export(model, (), inputs, strict=strict)
    torch.testing.assert_close(program.module()(**other).logits, model(**other).logits)


def test_a_backbone_that_goes_around_its_table_is_refused(build, tok):
    model, ids = build("bert"), encode(tok, PLAIN).input_ids
    model.backbone.bert.get_input_embeddings = lambda: torch.nn.Embedding(len(tok), 16)
    with pytest.raises(ValueError, match="'bert' cannot be a backbone: it never calls its token table"):
        model(ids)
