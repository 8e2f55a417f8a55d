"""Training the head that finds nested spans."""

import math

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from tiny_models import encode, stock_config, trainer
from transformers import AutoModel, DataCollatorWithPadding

import hf_tokembed as te

LABELS = {"X": 0, "Y": 1, "Z": 2}
TEXTS = ["a b c d e", "f g", "h <A> i </A> j", "k"]
# They nest, cross, share a range and are listed twice.
SPANS = [[(0, 9, "X"), (2, 5, "Y"), (2, 5, "Z"), (4, 7, "X"), (4, 7, "X")], [], [(0, 7, "Y")], [(0, 1, "Z")]]


@pytest.fixture
def finder(checkpoint, tok):
    def from_backbone(family="bert", **options):
        names = dict(enumerate(LABELS))
        return te.TokEmbedForSpanFinding.from_backbone(checkpoint(family), tok, tags=["A"], id2label=names, **options)

    return from_backbone


def rows_of(tok, texts=TEXTS, spans=SPANS):
    return [tok(text, target_spans=found, label2id=LABELS) for text, found in zip(texts, spans, strict=True)]


def batch_of(tok):
    return DataCollatorWithPadding(tok)(rows_of(tok))


def test_the_loss_is_that_of_every_range_and_of_each_spans_labels(finder, tok):
    model, spans = finder(), [[1, 4], [2, 3], [2, 3], [2, 3], [1, 2], [-1, -1]]
    with torch.no_grad():
        model.score[-1].weight.zero_()  # Every chance is then the prior, lowered for each token of a range.
    labels = torch.tensor([[0, 1, 2, 2, -100, 1]])
    loss = model(**encode(tok, ["a b c"]), target_spans=torch.tensor([spans]), span_labels=labels).loss

    def cost(odds, is_true):
        return math.log1p(math.exp(-odds if is_true else odds))

    ranges = [[start, end] for start in range(5) for end in range(start + 1, 6) if [start, end] != [1, 2]]
    expected = sum(cost(-3 - (end - start) * cost(3, True), [start, end] in spans) for start, end in ranges)
    assert loss.item() == pytest.approx((expected + 3 * cost(-3, True) + 3 * cost(-3, False)) / 4)


@pytest.mark.parametrize("family", ["bert", "roberta", "llama"])
@pytest.mark.parametrize("side", ["left", "right"])
def test_padding_changes_no_loss(finder, tok, family, side):
    model, tok.padding_side = finder(family), side
    alone = [model(**DataCollatorWithPadding(tok)([row]), num_items_in_batch=7).loss for row in rows_of(tok)]
    batch = batch_of(tok)
    if family == "bert":  # It counts positions from the edge of the padding.
        batch["position_ids"] = (batch["attention_mask"].cumsum(-1) - 1).clamp(min=0)
    torch.testing.assert_close(model(**batch).loss, sum(alone), atol=1e-4, rtol=1e-4)


def test_a_row_without_spans_teaches_negatives_and_reaches_every_weight(finder, tok):
    model = finder()
    loss = model(**DataCollatorWithPadding(tok)(rows_of(tok)[1:2])).loss
    loss.backward()
    assert 0 < loss < math.inf
    assert [name for name, weight in model.named_parameters() if weight.grad is None] == []


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_gives_nearly_the_same_loss(finder, tok, dtype):
    model, batch = finder(), batch_of(tok)
    expected = model(**batch).loss
    with torch.autocast("cpu", dtype):
        mixed = model(**batch).loss
    halved = model.to(dtype)(**batch).loss
    halved.backward()
    torch.testing.assert_close([mixed, halved], [expected] * 2, atol=0, rtol=0.02)
    assert all(weight.grad.isfinite().all() for weight in model.parameters())
    assert len(te.predict_spans(model, tok, "a b", threshold=0)) == 3 * len(LABELS)


@pytest.mark.parametrize("family", ["bert", "llama"])
def test_it_learns_spans_that_nest_cross_and_share_a_range(tok, family, tmp_path):
    tok.add_tags(["A"])
    # Only the word after "m" tells whether a span ends there, and a causal backbone has not seen that one.
    texts, spans = [*TEXTS, "m n", "m o"], [*SPANS, [(0, 1, "X")], [(0, 3, "X")]]
    config = stock_config(family, num_hidden_layers=1)
    model = te.TokEmbedForSpanFinding(
        te.TokEmbedConfig.for_tokenizer(tok, text_config=config, id2label=dict(enumerate("XYZ")))
    )
    model.train = lambda mode=True: torch.nn.Module.train(model, False)  # No dropout.
    options = {"max_steps": 60, "learning_rate": 2e-2, "per_device_eval_batch_size": 2}
    run = trainer(model, rows_of(tok, texts, spans), tmp_path, collator=DataCollatorWithPadding(tok), **options)
    run.train()
    found = [(span["row"], span["start"], span["end"], span["label"]) for span in te.predict_spans(model, tok, texts)]
    assert found == [(row, *span) for row, listed in enumerate(spans) for span in dict.fromkeys(listed)]
    result = run.predict(run.train_dataset)
    assert result.predictions.shape[:2] == (6, 7)
    assert result.metrics["test_loss"] < 0.5


def test_accumulated_steps_equal_one_large_batch(finder, tok, tmp_path):
    weights = []
    for size, steps in ((4, 1), (1, 4)):
        torch.manual_seed(0)
        model = finder()
        model.train = lambda mode=True: None  # No dropout.
        options = {"per_device_train_batch_size": size, "gradient_accumulation_steps": steps, "max_steps": 1}
        options |= {"optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0}
        trainer(model, rows_of(tok), tmp_path, collator=DataCollatorWithPadding(tok), **options).train()
        weights.append(model.state_dict())
    torch.testing.assert_close(*weights)


def test_label_smoothing_is_refused_since_trainer_would_read_the_logits_as_classes(finder, tok, tmp_path):
    options = {"collator": DataCollatorWithPadding(tok), "max_steps": 1, "label_smoothing_factor": 0.1}
    with pytest.raises(ValueError, match="Leave label_smoothing_factor at 0"):
        trainer(finder(), rows_of(tok), tmp_path, **options).train()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"target_spans": None}, "reads the columns target_spans and span_labels"),
        ({"span_labels": None, "labels": torch.zeros(1, 5, dtype=torch.long)}, "span_labels, not labels"),
        ({"target_spans": torch.tensor([[[1, 6]]])}, r"Row 0: .* \[1, 6\] does not lie in the row's 5 tokens"),
        ({"target_spans": torch.tensor([[[3, 1]]])}, r"Row 0: .* \[3, 1\] does not lie in the row's 5 tokens"),
        ({"span_labels": torch.tensor([[3]])}, "Row 0: span 0 has the label 3, but .* 3 classes"),
        ({"attention_mask": torch.tensor([[0, 0, 1, 1, 1]])}, r"Row 0: the target span \[1, 3\] lies over padding"),
    ],
)
def test_bad_input_is_named(finder, tok, changes, message):
    model, labels = finder(), {"target_spans": torch.tensor([[[1, 3]]]), "span_labels": torch.tensor([[0]])}
    with pytest.raises(ValueError, match=message):
        model(**{**encode(tok, ["a b c"]), **labels, **changes})


def test_a_folder_loads_whole_and_under_other_heads(finder, tok, tmp_path):
    model, inputs = finder(), encode(tok, TEXTS)
    model.save_pretrained(tmp_path)
    assert torch.equal(te.TokEmbedForSpanFinding.from_pretrained(tmp_path)(**inputs).logits, model(**inputs).logits)
    assert torch.equal(AutoModel.from_pretrained(tmp_path)(**inputs)[0], model.base_model(**inputs)[0])
    te.TokEmbedForSpanClassification.from_pretrained(tmp_path).save_pretrained(tmp_path)
    assert te.TokEmbedForSpanFinding.from_backbone(tmp_path, tok)(**batch_of(tok)).loss.isfinite()


def test_an_adapter_trains_and_keeps_the_head(finder, tok, tmp_path):
    model = get_peft_model(finder(), LoraConfig(task_type="TOKEN_CLS", target_modules=["query"]))
    before = model.score(torch.ones(48))
    trainer(model, rows_of(tok), tmp_path, collator=DataCollatorWithPadding(tok), max_steps=1).train()
    assert not torch.equal(model.score(torch.ones(48)), before)
    model.save_pretrained(tmp_path)
    loaded = PeftModel.from_pretrained(finder(), tmp_path)
    trained, again = (te.predict_spans(each, tok, TEXTS, threshold=0).to_list() for each in (model, loaded))
    assert trained == again != []


@pytest.mark.parametrize(("words", "window"), [(3, 128), (198, 200)])
def test_it_reads_windows_like_those_that_it_was_trained_on(tok, tmp_path, words, window):
    config = stock_config("bert", max_position_embeddings=512)
    model = te.TokEmbedForSpanFinding(te.TokEmbedConfig.for_tokenizer(tok, text_config=config, id2label={0: "X"}))
    model(**DataCollatorWithPadding(tok)(rows_of(tok, ["a " * words], [[]])))
    with torch.no_grad():  # which is no training
        model(**DataCollatorWithPadding(tok)(rows_of(tok, ["a " * 400], [[]])))
    model.save_pretrained(tmp_path)
    loaded, lengths = te.TokEmbedForSpanFinding.from_pretrained(tmp_path), []
    loaded.score.register_forward_pre_hook(lambda _, inputs: lengths.append(inputs[0].shape[1]))
    te.predict_spans(loaded, tok, "a " * 600)
    assert max(lengths) == window
    te.predict_spans(loaded, tok, "a " * 600, max_length=300)
    assert max(lengths) == 300


def test_a_model_that_diverged_is_an_error_and_not_a_text_without_spans(finder, tok):
    model = finder()
    with torch.no_grad():
        model.score[-1].bias.fill_(math.nan)
    with pytest.raises(ValueError, match="logits are not finite"):
        te.predict_spans(model, tok, "a b")
