"""Trainer, checkpointing, bf16 and adapters."""

import random

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from tiny_models import HEADS, TAGGED, encode, stock_config, trainer, word_pieces
from transformers import DataCollatorWithFlattening

import hf_tokembed as te


def labelled(tok, head, count=8):
    """Rows of one length, with the labels that `head` takes."""
    rows = []
    for index in range(count):
        ids = tok.encode(f"{'abcdefgh'[index]} <A> x [SEP] y </A> z")
        labels = {
            "SequenceClassification": {"labels": index % 2},
            "TokenClassification": {"labels": [(index + id_) % 2 for id_ in ids]},
            "QuestionAnswering": {"start_positions": 1, "end_positions": 1 + index % 3},
        }
        rows.append({"input_ids": ids, **labels.get(head, {"labels": ids})})
    return rows


def accuracy_after_training(tok, make_row, folder, **settings):
    text_config = stock_config("bert", hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0, num_hidden_layers=1)
    config = te.TokEmbedConfig.for_tokenizer(tok, text_config=text_config, tags=["A"], **settings)
    rng = random.Random(0)
    rows = [make_row(rng) for _ in range(3000)]
    options = {"max_steps": 200, "per_device_train_batch_size": 32, "per_device_eval_batch_size": 500}
    run = trainer(te.TokEmbedForSequenceClassification(config), rows[:2000], folder, learning_rate=3e-3, **options)
    run.train()
    result = run.predict(rows[2000:])
    return (result.predictions.argmax(-1) == result.label_ids).mean()


def test_the_tag_term_solves_a_task_that_is_chance_without_it(tmp_path):
    tok = word_pieces()

    def is_the_tagged_letter_an_a(rng):
        letters, place = rng.sample("aaabbb", 6), rng.randrange(6)
        text = " ".join(f"<A>{letter}</A>" if index == place else letter for index, letter in enumerate(letters))
        return {**tok(text, tag_tokens=False), "labels": int(letters[place] == "a")}

    assert accuracy_after_training(tok, is_the_tagged_letter_an_a, tmp_path) > 0.98
    assert accuracy_after_training(tok, is_the_tagged_letter_an_a, tmp_path, use_tags=False) < 0.56


def test_a_third_segment_solves_a_task_that_is_chance_with_two(tok, tmp_path):
    def is_the_a_in_the_third_segment(rng):
        # Every token has position 0, or attention could count separators by itself.
        third = rng.randrange(2)
        ids = tok.encode("c [SEP] b [SEP] a" if third else "c [SEP] a [SEP] b")
        return {"input_ids": ids, "attention_mask": [1] * len(ids), "position_ids": [0] * len(ids), "labels": third}

    assert accuracy_after_training(tok, is_the_a_in_the_third_segment, tmp_path) > 0.98
    for max_segments in (0, 2):
        assert accuracy_after_training(tok, is_the_a_in_the_third_segment, tmp_path, max_segments=max_segments) < 0.56


@pytest.mark.parametrize("head", [head for head in HEADS if head != "Model"])
def test_a_resumed_run_ends_where_the_whole_run_does(build, tok, tmp_path, head):
    family = "gpt2" if head == "CausalLM" else "bert"
    options = {"max_steps": 4, "per_device_train_batch_size": 2, "learning_rate": 1e-2}
    whole, resumed = build(family, head), build(family, head)
    run = trainer(whole, labelled(tok, head), tmp_path, save_strategy="steps", save_steps=2, **options)
    run.train()
    trainer(resumed, labelled(tok, head), tmp_path, **options).train(str(tmp_path / "checkpoint-2"))
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict())
    assert run.evaluate(labelled(tok, head))["eval_loss"] > 0


@pytest.mark.parametrize(
    ("family", "head", "options"),
    [
        ("llama", "CausalLM", {}),
        ("distilbert", "TokenClassification", {}),
        ("llama", "SequenceClassification", {}),
        ("llama", "SequenceClassification", {"pool_tags": ["A"]}),
    ],
)
def test_accumulated_steps_equal_one_large_batch(build, tok, tmp_path, family, head, options):
    weights = []
    for size, steps in ((8, 1), (2, 4)):
        torch.manual_seed(0)
        model = build(family, head, **options, **({"attention_dropout": 0.0} if family == "distilbert" else {}))
        for module in model.modules():
            if isinstance(module, torch.nn.Dropout):
                module.p = 0.0
        batches = {"per_device_train_batch_size": size, "gradient_accumulation_steps": steps, "max_steps": 1}
        plain_sgd = {"optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0}
        trainer(model, labelled(tok, head), tmp_path, **batches, **plain_sgd).train()
        weights.append(model.state_dict())
    torch.testing.assert_close(*weights)


@pytest.mark.parametrize(
    ("family", "head"),
    [
        *(("modernbert", "MaskedLM"), ("bert", "MaskedLM"), ("bert", "TokenClassification")),
        *(("t5", "Seq2SeqLM"), ("gpt2", "CausalLM")),
    ],
)
def test_accumulated_steps_weigh_each_label_equally(build, tok, tmp_path, family, head):
    rows = labelled(tok, head, 4)
    for count, row in zip((0, 1, 4, 9), rows, strict=True):
        row["labels"] = [label if index < count else -100 for index, label in enumerate(row["labels"])]
    weights, losses = [], []
    for size, steps in ((4, 1), (1, 4)):
        torch.manual_seed(0)
        model = build(family, head)
        model.train = lambda mode=True: None  # No dropout.
        batches = {"per_device_train_batch_size": size, "gradient_accumulation_steps": steps, "max_steps": 1}
        losses.append(trainer(model, rows, tmp_path, **batches, optim="sgd", learning_rate=0.1).train().training_loss)
        weights.append(model.state_dict())
    assert losses[0] == pytest.approx(losses[1])
    torch.testing.assert_close(*weights)


def test_label_smoothing_shifts_a_causal_models_labels(build, tok, tmp_path):
    model, ids = build("gpt2", "CausalLM"), encode(tok, TAGGED[0]).input_ids
    run = trainer(model, None, tmp_path, label_smoothing_factor=1e-9)
    torch.testing.assert_close(run.compute_loss(model, {"input_ids": ids, "labels": ids}), model(ids, labels=ids).loss)


def test_packed_texts_each_start_at_the_first_segment(build, tok):
    model = build("llama", "CausalLM")
    packed = DataCollatorWithFlattening()([{"input_ids": tok.encode(text)} for text in TAGGED * 2])
    apart = torch.cat([model(**encode(tok, text)).logits for text in TAGGED * 2], 1)
    torch.testing.assert_close(model(**packed, use_cache=False).logits, apart)


@pytest.mark.parametrize(("family", "head"), [("bert", "MaskedLM"), ("llama", "CausalLM")])
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_recomputes_the_same_gradients(build, tok, family, head, reentrant):
    model, inputs, calls = build(family, head).train(), encode(tok, TAGGED), []
    block = next(module for module in model.modules() if type(module).__name__.endswith("Attention"))
    block.register_forward_pre_hook(lambda *_: calls.append(1))

    def gradients():
        torch.manual_seed(0)
        model.zero_grad()
        model(**inputs, labels=inputs.input_ids).loss.backward()
        return [weight.grad for weight in model.parameters()]

    expected = gradients()
    enable = getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable  # pre-5.23
    enable({"use_reentrant": reentrant})
    torch.testing.assert_close(gradients(), expected)
    assert len(calls) == 3


@pytest.mark.parametrize("options", [{}, {"pool_tags": ["A"], "pool_mode": "attention"}])
def test_bf16_weights_stay_bf16_through_a_save(build, tok, tmp_path, options):
    model = build("llama", "SequenceClassification", dtype=torch.bfloat16, **options)
    model.save_pretrained(tmp_path)
    inputs, kind = encode(tok, TAGGED), type(model)
    for each in (model, kind.from_pretrained(tmp_path)):
        assert {weight.dtype for weight in each.parameters()} == {torch.bfloat16}
        assert torch.equal(each(**inputs).logits, model(**inputs).logits)
    wide = kind.from_pretrained(tmp_path, dtype=torch.float32)
    assert {weight.dtype for weight in wide.parameters()} == {torch.float32}
    torch.testing.assert_close(wide(**inputs).logits, model(**inputs).logits.float(), atol=0.1, rtol=0.05)


def test_trainer_runs_in_mixed_precision_with_checkpointing(build, tok, tmp_path):
    model, rows = build("bert", "SequenceClassification", pool_tags=["A"]), labelled(tok, "SequenceClassification")
    run = trainer(model, rows, tmp_path, max_steps=30, learning_rate=1e-2, bf16=True, gradient_checkpointing=True)
    before = run.evaluate(rows)["eval_loss"]
    run.train()
    assert run.evaluate(rows)["eval_loss"] < before / 2


@pytest.mark.parametrize(
    ("family", "head", "task", "options"),
    [
        ("llama", "CausalLM", "CAUSAL_LM", {}),
        ("llama", "CausalLM", "CAUSAL_LM", {"tie_word_embeddings": True}),
        ("bert", "SequenceClassification", "SEQ_CLS", {}),
        ("bert", "SequenceClassification", "SEQ_CLS", {"pool_tags": ["A"]}),
    ],
)
def test_a_lora_adapter_trains_and_saves_the_tag_rows_and_segments(
    checkpoint, tok, tmp_path, family, head, task, options
):
    def start(seed):
        torch.manual_seed(seed)
        folder = checkpoint(family, head, **{key: options[key] for key in options.keys() - {"pool_tags"}})
        return HEADS[head].ours.from_backbone(folder, tok, tags=["A", "B"], pool_tags=options.get("pool_tags"))

    base = start(0)
    tag_rows = [id_ for pair in base.config.tag_ids.values() for id_ in pair]
    table_before = base.get_input_embeddings().weight.clone()
    tables = {name: tag_rows for name, module in base.named_modules() if module is base.get_input_embeddings()}
    if head == "CausalLM" and not base.config.tie_word_embeddings:
        tables["lm_head"] = tag_rows
    adapter = LoraConfig(
        task_type=task,
        target_modules=["q_proj", "query"],
        trainable_token_indices=tables if len(tables) > 1 else tag_rows,
        modules_to_save=["segment_embeddings"],
    )
    model, inputs = get_peft_model(base, adapter), encode(tok, TAGGED, padding_side="left")
    trainer(model, labelled(tok, head), tmp_path, max_steps=3, learning_rate=1e-2).train()
    model.eval().save_pretrained(tmp_path)
    expected = model(**inputs).logits

    loaded = PeftModel.from_pretrained(start(1), tmp_path)
    torch.testing.assert_close(loaded(**inputs).logits, expected)
    if head == "CausalLM":
        assert torch.equal(*(loaded.generate(**inputs, max_new_tokens=5, use_cache=cached) for cached in (True, False)))
    merged = loaded.merge_and_unload()
    torch.testing.assert_close(merged(**inputs).logits, expected)
    changed = (merged.get_input_embeddings().weight != table_before).any(-1).nonzero().flatten().tolist()
    assert set(base.config.tag_ids["A"]) <= set(changed) <= set(tag_rows)
    assert merged.embedding.segment_embeddings.weight[1].any()
