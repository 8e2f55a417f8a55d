"""Labelling given spans."""

import random
from concurrent.futures import ThreadPoolExecutor
from functools import wraps

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from tiny_models import encode, needs_later_torch, stock_config, trainer
from transformers import AutoModel, DataCollatorWithPadding, default_data_collator

import hf_tokembed as te

TEXTS = ["a b c d", "e <A> f </A>"]
SPANS = torch.tensor([[[3, 5], [1, 4], [2, 3]], [[3, 4], [2, 2], [-1, -1]]])


@pytest.fixture
def classifier(checkpoint, tok):
    def from_backbone(family="bert", **options):
        kind = te.TokEmbedForSpanClassification
        return kind.from_backbone(checkpoint(family), tok, tags=["A"], num_labels=3, **options)

    return from_backbone


@pytest.mark.parametrize(("family", "mode", "reduce"), [("bert", "mean", torch.mean), ("llama", "max", torch.amax)])
def test_a_span_is_read_from_its_pooled_vector_and_its_edges(classifier, tok, family, mode, reduce):
    model = classifier(family, pool_mode=mode)
    out = model(**encode(tok, TEXTS), target_spans=SPANS, output_hidden_states=True)
    assert out.logits.shape == (2, 3, 3)
    for hidden, spans, logits in zip(out.hidden_states[-1], SPANS.tolist(), out.logits, strict=True):
        for (start, end), found in zip(spans, logits, strict=True):
            parts = [reduce(hidden[start:end], 0), hidden[start], hidden[end - 1]] if start < end else [torch.zeros(48)]
            torch.testing.assert_close(found, model.score(torch.cat(parts)))


def test_the_loss_leaves_out_padding_and_ignored_labels(classifier, tok):
    model = classifier()
    out = model(**encode(tok, TEXTS), target_spans=SPANS, span_labels=torch.tensor([[2, -100, 0], [1, -100, 0]]))
    expected = torch.nn.functional.cross_entropy(out.logits[[0, 0, 1], [0, 2, 0]], torch.tensor([2, 0, 1]))
    torch.testing.assert_close(out.loss, expected)


@pytest.mark.parametrize("count", [0, 2])
def test_a_batch_without_spans_has_no_loss_and_reaches_every_weight(classifier, tok, count):
    model, spans = classifier(pool_mode="attention"), torch.full((2, count, 2), -1)
    loss = model(**encode(tok, TEXTS), target_spans=spans, span_labels=torch.full((2, count), -100)).loss
    loss.backward()
    assert loss == 0
    assert [name for name, weight in model.named_parameters() if weight.grad is None or weight.grad.any()] == []


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"target_spans": None}, "reads the columns target_spans and span_labels"),
        ({"labels": torch.tensor([0, 1])}, "span_labels, not labels"),
        ({"target_spans": SPANS[:1]}, r"target_spans must have shape \[2, spans, 2\]"),
        ({"target_spans": SPANS * 2}, r"Span 0 of row 0 is \(6, 10\)"),
        ({"span_labels": torch.zeros(2, 2, dtype=torch.long)}, r"span_labels must have shape \[2, 3\]"),
        ({"span_labels": torch.tensor([[0, 0, 0], [3, 0, 0]])}, "Row 1: span 0 has the label 3, but .* 3 classes"),
        ({"attention_mask": torch.tensor([[0, 0, 1, 1, 1, 1]] * 2)}, r"Row 0: the target span \[1, 4\] lies over pad"),
    ],
)
def test_bad_input_is_named(classifier, tok, changes, message):
    with pytest.raises(ValueError, match=message):
        classifier()(**{**encode(tok, TEXTS), "target_spans": SPANS} | changes)


def test_it_learns_and_is_scored_under_a_plain_trainer(tok, tmp_path):
    rng, rows = random.Random(0), []
    for _ in range(200):
        letters, places = rng.choices("abc", k=5), rng.sample(range(5), 2)
        spans, labels = [[place + 1, place + 2] for place in places], ["abc".index(letters[place]) for place in places]
        rows.append({**tok(" ".join(letters)), "target_spans": [*spans, [-1, -1]], "span_labels": [*labels, -100]})
    config = te.TokEmbedConfig.for_tokenizer(tok, text_config=stock_config("bert", num_hidden_layers=1), num_labels=3)
    run = trainer(te.TokEmbedForSpanClassification(config), rows[:160], tmp_path, max_steps=40, learning_rate=1e-2)
    run.train()
    result = run.predict(rows[160:])
    assert result.predictions.shape == (40, 3, 3)
    assert (result.predictions.argmax(-1) == result.label_ids)[:, :2].all()
    assert result.metrics["test_loss"] < 0.2


def uneven_rows(tok):
    letters = "a b c d e f"
    return [
        {**tok(letters), "target_spans": [[i + 1, i + 2] for i in range(count)], "span_labels": [count % 3] * count}
        for count in (0, 1, 2, 6)
    ]


def test_accumulated_steps_weigh_each_span_equally(classifier, tok, tmp_path):
    weights = []
    for size, steps in ((4, 1), (1, 4)):
        torch.manual_seed(0)
        model = classifier()
        model.train = lambda mode=True: None  # No dropout.
        options = {"per_device_train_batch_size": size, "gradient_accumulation_steps": steps, "max_steps": 1}
        options |= {"optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0}
        run = trainer(model, uneven_rows(tok), tmp_path, collator=DataCollatorWithPadding(tok), **options)
        run.train()
        weights.append(model.state_dict())
    torch.testing.assert_close(*weights)
    assert run.predict(uneven_rows(tok)).label_ids.shape == (4, 6)


def test_label_smoothing_applies(classifier, tok, tmp_path):
    model, batch = classifier(), DataCollatorWithPadding(tok)(uneven_rows(tok))
    logits, labels = model(**batch).logits.flatten(0, 1), batch["span_labels"].flatten()
    found = trainer(model, None, tmp_path, label_smoothing_factor=0.3).compute_loss(model, dict(batch))
    torch.testing.assert_close(found, torch.nn.functional.cross_entropy(logits, labels, label_smoothing=0.3))


@pytest.mark.parametrize("setting", [{"gradient_accumulation_steps": 2}, {"label_smoothing_factor": 0.1}])
@pytest.mark.parametrize("how", ["plain", "adapter", "thread", pytest.param("compiled", marks=needs_later_torch)])
def test_a_setting_that_trainer_would_ignore_is_refused(classifier, tok, tmp_path, setting, how):
    model, rows = classifier(), uneven_rows(tok)[2:3] * 4
    forward = model.forward
    if how == "adapter":
        model = get_peft_model(model, LoraConfig(task_type="TOKEN_CLS", target_modules=["query"]))
    elif how == "thread":  # as under DataParallel

        def in_a_thread(**inputs):
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(forward, **inputs).result()

        model.forward = wraps(forward)(in_a_thread)
    elif how == "compiled":
        torch.compiler.reset()
        model.compile(backend="eager")

    def copying(rows):
        batch = default_data_collator(rows)
        return batch | {"labels": batch["span_labels"]}

    with pytest.raises(ValueError, match=rf"follows {next(iter(setting))} only .*DataCollatorWithPadding"):
        trainer(model, rows, tmp_path, max_steps=1, **setting).train()
    if how != "compiled":
        assert trainer(model, rows, tmp_path, collator=copying, max_steps=1, **setting).train().training_loss > 0


@pytest.mark.parametrize("devices", ["world_size", "n_gpu"])
def test_several_devices_do_not_each_average_their_own_spans(classifier, tok, tmp_path, monkeypatch, devices):
    model, batch = classifier().train(), default_data_collator(uneven_rows(tok)[2:3])
    run = trainer(model, None, tmp_path)
    monkeypatch.setattr(type(run.args), devices, 2)
    with pytest.raises(ValueError, match=r"follows average_tokens_across_devices only .*DataCollatorWithPadding"):
        run.compute_loss(model, batch)
    assert run.compute_loss(model, batch | {"labels": batch["span_labels"]}) > 0
    run.args.average_tokens_across_devices = False
    assert run.compute_loss(model, batch) > 0


def test_a_folder_loads_whole_and_under_other_heads(classifier, tok, tmp_path):
    model, inputs = classifier(pool_mode="attention"), encode(tok, TEXTS)
    torch.nn.init.normal_(model.span_pooler.query)
    model.save_pretrained(tmp_path)
    loaded = te.TokEmbedForSpanClassification.from_pretrained(tmp_path)
    assert torch.equal(*(each(**inputs, target_spans=SPANS).logits for each in (model, loaded)))
    assert torch.equal(AutoModel.from_pretrained(tmp_path)(**inputs)[0], model.base_model(**inputs)[0])
    assert te.TokEmbedForSequenceClassification.from_pretrained(tmp_path, pool_tags=["A"]).classifier.in_features == 32


def test_an_adapter_for_token_classification_keeps_the_head(classifier, tok, tmp_path):
    model = get_peft_model(classifier(), LoraConfig(task_type="TOKEN_CLS", target_modules=["query"])).eval()
    model.save_pretrained(tmp_path)
    loaded, inputs = PeftModel.from_pretrained(classifier(), tmp_path), encode(tok, TEXTS)
    assert torch.equal(*(each(**inputs, target_spans=SPANS).logits for each in (model, loaded)))


def test_an_encoder_decoder_is_refused(checkpoint, tok):
    with pytest.raises(ValueError, match="'t5' is an encoder-decoder"):
        te.TokEmbedForSpanClassification.from_backbone(checkpoint("t5"), tok)
