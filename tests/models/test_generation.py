"""Open tags and the segment count survive a cache."""

import pytest
import torch
from tiny_models import DECODERS, encode, needs_later_torch
from transformers import DynamicCache, GenerationConfig

import hf_tokembed as te
from hf_tokembed._compat import CACHE

PROMPTS = ["a <A> b [SEP] c d", "e f"]
# What the model is made to write: it opens and closes tags, strays, and starts segments.
SCRIPT = "g <B> h [SEP] i </A> j </B> </B> k"


def prompts(tok, texts=PROMPTS):
    return encode(tok, texts, padding_side="left", add_special_tokens=False)


def generate(model, inputs, **options):
    torch.manual_seed(0)
    return model.generate(
        **inputs, **{"max_new_tokens": 10} | options, output_logits=True, return_dict_in_generate=True
    )


def scripted(tok, inputs):
    script, start = tok.encode(SCRIPT, add_special_tokens=False), inputs["input_ids"].shape[1]
    return {"prefix_allowed_tokens_fn": lambda _, ids: [script[len(ids) - start]]}


def assert_same(first, second):
    assert torch.equal(first.sequences, second.sequences)
    torch.testing.assert_close(first.logits, second.logits, atol=1e-5, rtol=0)


@pytest.mark.parametrize("family", DECODERS)
@pytest.mark.parametrize("options", [{}, {"do_sample": True}, {"num_beams": 3, "num_return_sequences": 2}])
def test_a_cache_changes_nothing_with_a_tag_open_in_the_prompt(build, tok, family, options):
    model, inputs = build(family, "CausalLM"), prompts(tok)
    assert_same(generate(model, inputs, **options), generate(model, inputs, use_cache=False, **options))


@pytest.mark.parametrize("family", [*DECODERS, "bloom", "opt"])
@pytest.mark.parametrize("cache", [{}, {"use_cache": False}, {"cache_implementation": "static"}])
def test_tags_opened_on_the_way_give_the_logits_of_one_forward_pass(build, tok, family, cache):
    model, inputs = build(family, "CausalLM"), prompts(tok)
    out = generate(model, inputs, **scripted(tok, inputs), **cache)
    for row, prompt in enumerate(PROMPTS):
        whole = model(**prompts(tok, [f"{prompt} {SCRIPT}"])).logits[0, -11:-1]
        torch.testing.assert_close(torch.stack(out.logits)[:, row], whole, atol=2e-5, rtol=0)


def test_untagged_prompts_continue_as_in_the_checkpoint(checkpoint, tok):
    folder, inputs = checkpoint("gpt2", "CausalLM"), prompts(tok, ["a b c", "d"])
    model = te.TokEmbedForCausalLM.from_backbone(folder, tok)
    stock = type(model.backbone).from_pretrained(folder)
    assert_same(generate(model, inputs), generate(stock, {name: inputs[name] for name in inputs if "type" not in name}))


def test_the_checkpoints_generation_settings_are_kept(build, tok, tmp_path):
    stock = build("gpt2", "CausalLM").backbone
    stock.generation_config = GenerationConfig(max_new_tokens=3, pad_token_id=1)
    stock.save_pretrained(tmp_path)
    assert te.TokEmbedForCausalLM.from_backbone(tmp_path, tok).generate(**prompts(tok)).shape == (2, 9)


def test_given_spans_and_segments_hold_through_generation(build, tok):
    model, inputs = build("llama", "CausalLM"), prompts(tok, ["a b c"])
    inputs["tag_spans"] = torch.tensor([[[0, 2, model.config.tag_ids["A"][0]]]])
    inputs["segment_ids"] = torch.tensor([[0, 4, 4]])
    out = generate(model, inputs, **scripted(tok, inputs))
    segments = torch.tensor([[0] + [4] * 6 + [5] * 6])
    whole = model(out.sequences, tag_spans=inputs["tag_spans"], segment_ids=segments).logits[0, -11:-1]
    torch.testing.assert_close(torch.cat(out.logits), whole, atol=2e-5, rtol=0)


def cache_of(output):
    return {CACHE: output[CACHE]}


def test_a_cache_can_be_continued_given_all_the_ids(build, tok):
    model, inputs = build("llama", "CausalLM"), prompts(tok, PROMPTS[:1])
    first = generate(model, inputs, max_new_tokens=4)
    so_far = {"input_ids": first.sequences, "attention_mask": torch.ones_like(first.sequences)}
    rest = generate(model, so_far, max_new_tokens=6, **cache_of(first))
    torch.testing.assert_close(first.logits + rest.logits, generate(model, inputs).logits, atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", ["cache", "past_key_values"])
def test_without_tags_a_cache_is_taken_by_either_name(checkpoint, tok, name):
    plain = te.TokEmbedForCausalLM.from_backbone(checkpoint("llama", "CausalLM"), tok, max_segments=0).eval()
    ids, given = torch.tensor([[5, 6, 7, 8]]), {"cache": None, "past_key_values": None}
    for part in (plain, plain.base_model):
        found = part(ids[:, 3:], **given | {name: plain(ids[:, :3], use_cache=True)[CACHE]})[0]
        torch.testing.assert_close(found, part(ids)[0][:, 3:], atol=1e-5, rtol=0)
        with pytest.raises(ValueError, match="two names for one argument"):
            part(ids, cache=DynamicCache(), past_key_values=DynamicCache())


def test_assisted_generation_gives_the_greedy_tokens(build, tok):
    model, inputs = build("llama", "CausalLM"), prompts(tok, ["a b <A> c a b"])
    expected = generate(model, inputs).sequences
    assert torch.equal(generate(model, inputs, prompt_lookup_num_tokens=3).sequences, expected)
    assert torch.equal(generate(model, inputs, assistant_model=build("gpt2", "CausalLM")).sequences, expected)


def test_a_cache_without_its_ids_is_refused(build, tok):
    model, inputs = build("llama", "CausalLM"), prompts(tok, PROMPTS[:1])
    new = torch.tensor([[9]])
    mask = torch.ones(1, 7, dtype=torch.long)
    for call in (
        lambda: model(new, cache=model(**inputs)[CACHE]),
        lambda: model(new, past_key_values=model(**inputs)[CACHE]),
        lambda: model(new, cache=model(**inputs)[CACHE], past_key_values=None),
        lambda: model.base_model(new, **cache_of(model(**inputs))),
        lambda: model.generate(new, attention_mask=mask, max_new_tokens=2, **cache_of(model(**inputs))),
        lambda: generate(model, inputs, prefill_chunk_size=2),
        lambda: generate(model, {"inputs_embeds": model.get_input_embeddings()(inputs.input_ids)}),
    ):
        with pytest.raises(ValueError, match="open tags and segment would be lost"):
            call()


def test_a_loop_of_ones_own_can_pass_the_state_for_the_new_token(build, tok):
    model, ids = build("gpt2", "CausalLM"), prompts(tok, PROMPTS[:1]).input_ids
    cache = DynamicCache()
    model(ids[:, :-1], cache=cache)
    state = {"tag_spans": torch.tensor([[[0, 1, model.config.tag_ids["A"][0]]]]), "segment_ids": torch.tensor([[1]])}
    step = model(ids[:, -1:], attention_mask=torch.ones_like(ids), cache=cache, **state)
    torch.testing.assert_close(step.logits[:, -1], model(ids).logits[:, -1])


def test_a_model_without_tags_or_segments_takes_any_cache(checkpoint, tok):
    model = te.TokEmbedForCausalLM.from_backbone(checkpoint("llama", "CausalLM"), tok, max_segments=0)
    inputs = prompts(tok, ["a b c d e", "f g"])
    assert_same(generate(model, inputs, prefill_chunk_size=2), generate(model, inputs))


@pytest.mark.parametrize("family", DECODERS)
def test_guidance_sees_the_tags_of_the_negative_prompt(build, tok, family):
    model, inputs, negative = build(family, "CausalLM"), prompts(tok, PROMPTS[:1]), prompts(tok, ["<B> z"]).input_ids
    out = generate(model, inputs, guidance_scale=2.0, negative_prompt_ids=negative, output_scores=True)
    new = out.sequences[:, -10:]
    rows = (torch.cat([start, new], 1) for start in (inputs.input_ids, negative))
    wanted, unwanted = (model(ids, torch.ones_like(ids)).logits[0, -11:-1].log_softmax(-1) for ids in rows)
    torch.testing.assert_close(torch.cat(out.scores), 2 * wanted - unwanted, atol=1e-4, rtol=0)


@needs_later_torch
def test_a_compiled_step_serves_every_position_of_a_static_cache(build, tok):
    model, inputs, graphs = build("llama", "CausalLM"), prompts(tok), []
    options = {**scripted(tok, inputs), "cache_implementation": "static"}
    expected = generate(model, inputs, **options)
    model.forward = torch.compile(
        model.forward, fullgraph=True, dynamic=False, backend=lambda graph, _: graphs.append(graph) or graph
    )
    assert_same(generate(model, inputs, **options), expected)
    assert len(graphs) == 2  # The prompt's and the steps'.


@needs_later_torch
def test_the_older_name_of_the_cache_does_not_break_a_graph(build):
    model, ids = build("llama", "CausalLM"), torch.tensor([[5, 6, 7]])
    compiled = torch.compile(model.forward, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(ids, past_key_values=None).logits, model(ids).logits)


def test_continuous_batching_is_refused_by_name(build, tok):
    model, ids = build("llama", "CausalLM"), prompts(tok, PROMPTS[:1]).input_ids
    for call in (lambda: model.generate(ids, cache_implementation="paged"), lambda: model.generate_batch(ids.tolist())):
        with pytest.raises(ValueError, match="Continuous batching"):
            call()
