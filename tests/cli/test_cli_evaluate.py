"""`hf-tokembed evaluate`, with models that give every word or span one label."""

import json
from pathlib import Path

import pytest
import torch
import transformers
from datasets import ClassLabel, Dataset, Features, List, Value

import hf_tokembed as te
from hf_tokembed import models

# "in-paris" is one word here, and three for BERT.
CONLL = "ada\tB-PER\nmet\tO\n\nbo\tB-PER\nin-paris\tB-LOC\n"


def saved(model, tokenizer, folder):
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.fixture
def tagger(tiny_bert, tiny_stock, tmp_path):
    def make(label):
        names = dict(enumerate(["O", "B-PER", "B-MISC"]))
        model = transformers.BertForTokenClassification.from_pretrained(tiny_bert, id2label=names)
        model.classifier.weight.data.zero_()
        model.classifier.bias.data = torch.tensor([float(name == label) for name in names.values()])
        return saved(model, tiny_stock, tmp_path / label)

    return make


def lines(result):
    return [" ".join(line.split()) for line in result.stdout.splitlines() if line]


def test_a_conll_file_is_scored_on_its_own_words(cli, tagger):
    Path("a.conll").write_text(CONLL)
    assert lines(cli(f"evaluate {tagger('B-PER')} a.conll")) == [
        "label precision recall f1 support found",
        "PER 0.5000 1.0000 0.6667 2 4",
        "shared labels 0.5000 1.0000 0.6667 2 4",
        "Only the file has these labels, so the model missed all their spans:",
        "LOC 0.0000 0.0000 0.0000 1 0",
        "all labels 0.5000 0.6667 0.5714 3 4",
    ]
    assert lines(cli(f"evaluate {tagger('B-PER')} a.conll --threshold 0.9"))[-1].endswith(" 3 0")


def test_a_label_that_the_model_has_and_never_gives_is_still_shared(cli, tagger):
    Path("a.conll").write_text(CONLL.replace("B-LOC", "O"))
    assert lines(cli(f"evaluate {tagger('B-MISC')} a.conll"))[1:] == [
        "PER 0.0000 0.0000 0.0000 2 0",
        "shared labels 0.0000 0.0000 0.0000 2 0",
        "Only the model has these labels, so all their spans count as wrong:",
        "MISC 0.0000 0.0000 0.0000 0 4",
        "all labels 0.0000 0.0000 0.0000 2 4",
    ]


def test_any_file_with_a_column_of_spans_is_scored(cli, tagger):
    """Over several batches, with a space at a span's end, and beside a `words` column that is not ours."""
    row = {"body": "ada met", "words": ["ada", "met"], "gold": [{"start": 0, "end": 4, "label": "PER"}]}
    Path("a.jsonl").write_text(f"{json.dumps(row)}\n" * 300)
    Path("a.csv").write_text("body,gold\n" + 'ada met,"[[0, 3, ""PER""]]"\n' * 300)
    span = {"start": Value("int64"), "end": Value("int64"), "label": ClassLabel(names=["LOC", "PER"])}
    features = Features({"body": Value("string"), "words": List(Value("string")), "gold": List(span)})
    Dataset.from_list([row] * 300, features).to_parquet("a.parquet")
    model = tagger("B-PER")
    for name in ("a.jsonl", "a.csv", "a.parquet"):
        scores = lines(cli(f"evaluate {model} {name} --column body --spans-column gold"))
        assert scores[1:] == [f"{label} 0.5000 1.0000 0.6667 300 600" for label in ("PER", "all labels")]


@pytest.mark.parametrize("head", ["TokEmbedForSpanClassification", "TokEmbedForSpanFinding"])
def test_the_other_heads_get_the_scores_of_their_predictions(cli, tiny_bert, tmp_path, head):
    Path("a.conll").write_text(CONLL)
    rows, tok = te.read_conll("a.conll"), te.load_tokenizer(tiny_bert)
    torch.manual_seed(0)
    model = getattr(models, head).from_backbone(tiny_bert, tok, id2label={0: "PER", 1: "LOC"})
    options = {"words": "words"} if head.endswith("Finding") else {"target_spans": "spans"}
    found = te.predict_spans(model, tok, rows, threshold=0, **options)
    scores = te.score_spans(rows["spans"], found)
    assert len(found) >= 3
    assert lines(cli(f"evaluate {saved(model, tok, tmp_path / 'model')} a.conll --threshold 0"))[-1] == (
        "all labels {precision:.4f} {recall:.4f} {f1:.4f} 3 {0}".format(len(found), **scores)
    )


def test_a_label_is_printed_as_text(cli, tagger):
    Path("a.jsonl").write_text(json.dumps({"text": "ada", "spans": [[0, 3, "\x1b[2J[red]"]]}))
    printed = cli(f"evaluate {tagger('O')} a.jsonl").stdout
    assert "\x1b" not in printed
    assert "[2J[red]" in printed


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.conll", "ada O\nmet O\n", "a.conll: there are no spans to score against"),
        ("a.jsonl", '{"text": "a", "entities": []}\n', "'spans'. Choose among 'text', 'entities' with --spans-column"),
        (
            "a.jsonl",
            '{"text": "a", "spans": []}\n' * 299 + '{"text": "a", "spans": [[0, 2, "X"]]}',
            "line 300: the span",
        ),
        ("a.jsonl", '{"text": "a", "spans": ["B-PER"]}', "line 1: spans holds 'B-PER'"),
    ],
    ids=["no spans", "no column", "outside its text", "word labels"],
)
def test_a_file_that_cannot_be_scored_is_refused(cli, tagger, name, content, message):
    Path(name).write_text(content)
    assert message in cli(f"evaluate {tagger('O')} {name}", status=2).stderr
