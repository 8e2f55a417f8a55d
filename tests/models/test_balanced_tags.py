"""`generate(balanced_tags=True)`."""

import random

import pytest
import torch
from tiny_models import encode
from transformers import GenerationConfig, MaxLengthCriteria, StoppingCriteriaList

import hf_tokembed as te
from hf_tokembed.models.balancing import BalancedTags

MODELS = [("gpt2", "CausalLM"), ("t5", "Seq2SeqLM"), ("bart", "Seq2SeqLM")]
CLOSERS = {31: 32, 33: 34}
END = 2
# The tags and the end are pushed up, so that a free model would go wrong at once.
PUSHED = {"sequence_bias": [[[id_], 3.0] for id_ in (END, *range(31, 35))], "eos_token_id": END}


def is_balanced(ids):
    waiting = []
    for id_ in ids:
        if id_ in CLOSERS:
            waiting.append(CLOSERS[id_])
        elif id_ in CLOSERS.values() and (not waiting or waiting.pop() != id_):
            return False
    return not waiting


def prompts(tok, *texts):
    return encode(tok, list(texts), padding_side="left", add_special_tokens=False)


@pytest.mark.parametrize(("family", "head"), MODELS)
def test_a_thousand_samples_are_balanced_at_short_limits(build, tok, family, head):
    model, inputs = build(family, head), prompts(tok, "a b", "c")
    options = {**inputs, **PUSHED, "do_sample": True, "num_return_sequences": 100}
    rows = []
    for limit in (1, 2, 3, 6, 9):
        rows += model.generate(**options, max_new_tokens=limit, balanced_tags=True).tolist()
    assert len(rows) == 1000
    assert all(map(is_balanced, rows))
    assert sum(sum(id_ in CLOSERS for id_ in row) > 1 for row in rows) > 50
    assert sum(map(is_balanced, model.generate(**options, max_new_tokens=9).tolist())) < 150


@pytest.mark.parametrize(("family", "head"), MODELS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_beams": 4, "num_return_sequences": 4},
        {"num_beams": 3, "num_return_sequences": 3, "do_sample": True},
        {"num_beams": 2, "no_repeat_ngram_size": 1, "min_new_tokens": 3},
        {"suppress_tokens": [32, 34]},
    ],
)
def test_beams_and_other_rules_keep_the_balance(build, tok, family, head, options):
    model, rows = build(family, head), []
    pushed = PUSHED | {"sequence_bias": [[[31], 9.0], [[33], 9.0], [[32], 4.0]]}
    for limit in ({"max_new_tokens": 3}, {"max_new_tokens": 6}, {"max_length": 8}):
        rows += model.generate(**prompts(tok, "a b", "c"), **pushed, **options, **limit, balanced_tags=True).tolist()
    assert all(map(is_balanced, rows))
    assert any(id_ in CLOSERS for row in rows for id_ in row)


def test_exactly_the_tokens_that_would_break_the_balance_are_ruled_out():
    rng = random.Random(0)
    for _ in range(100):
        processor, ids, waiting = BalancedTags({"A": (31, 32), "B": (33, 34)}), [0], []
        processor.start(GenerationConfig(max_length=10, eos_token_id=END))
        for room in range(9, 0, -1):
            allowed = set(waiting[-1:] or [END])
            if room > len(waiting):
                allowed |= set(range(35)) - {END, *range(31, 35)}
            if room > len(waiting) + 1:
                allowed |= CLOSERS.keys()
            scores = processor(torch.tensor([ids]), torch.ones(1, 35))[0]
            assert set((scores == 1).nonzero().flatten().tolist()) == allowed
            ids.append(rng.choice(sorted(allowed & {5, *range(31, 35)})))
            if ids[-1] != 5:
                waiting = [*waiting, CLOSERS[ids[-1]]] if ids[-1] in CLOSERS else waiting[:-1]


def test_tags_left_open_in_the_prompt_are_closed(build, tok):
    model, inputs = build("llama", "CausalLM"), prompts(tok, "</B> <A> a <B> <A> b </A>")
    assert model.generate(**inputs, max_new_tokens=2, balanced_tags=True)[0, -2:].tolist() == [34, 32]
    with pytest.raises(ValueError, match=r"leaves 2 tags open, but .* room to close 1"):
        model.generate(**inputs, max_new_tokens=1, balanced_tags=True)


def test_assisted_generation_gives_the_same_balanced_tokens(build, tok):
    model = build("llama", "CausalLM")
    options = {**prompts(tok, "<A> a </A> a <A>"), "max_new_tokens": 9, "balanced_tags": True}
    expected = model.generate(**options)
    assert is_balanced(expected[0].tolist())
    assert torch.equal(model.generate(**options, prompt_lookup_num_tokens=3), expected)
    assert torch.equal(model.generate(**options, assistant_model=build("gpt2", "CausalLM")), expected)


def test_the_generation_config_can_ask_for_it_and_is_saved(build, tok, tmp_path):
    model, inputs = build("llama", "CausalLM"), prompts(tok, "<A> a")
    settings = GenerationConfig(max_new_tokens=1, balanced_tags=True)
    assert model.generate(**inputs, generation_config=settings)[0, -1] == 32
    model.generation_config = settings
    model.save_pretrained(tmp_path)
    loaded = type(model).from_pretrained(tmp_path)
    assert loaded.generate(**inputs)[0, -1] == 32
    assert loaded.generate(**inputs, balanced_tags=False)[0, -1] != 32


@pytest.mark.parametrize(
    "options",
    [
        {"stop_strings": ["a"]},
        {"max_time": 9.0},
        {"stopping_criteria": StoppingCriteriaList([MaxLengthCriteria(3)])},
        {"eos_token_id": [END, 34]},
        {"eos_token_id": 31},
    ],
)
def test_what_could_end_inside_a_tag_is_refused(build, tok, options):
    with pytest.raises(ValueError, match=f"cannot be used with {next(iter(options))}"):
        build("gpt2", "CausalLM").generate(**prompts(tok, "a"), balanced_tags=True, **options)


def test_a_model_without_tags_is_refused(checkpoint, tok):
    model = te.TokEmbedForCausalLM.from_backbone(checkpoint("gpt2", "CausalLM"), tok)
    with pytest.raises(ValueError, match="this model has none"):
        model.generate(**prompts(tok, "a"), balanced_tags=True)
