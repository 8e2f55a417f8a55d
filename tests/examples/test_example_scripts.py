"""The example scripts run from start to end, on toy data."""

import json
import re
import runpy
from pathlib import Path

import pytest
from transformers import BertConfig, BertModel, BertTokenizer

EXAMPLES = Path(__file__).parents[2] / "scripts" / "examples"


@pytest.fixture
def run_example(monkeypatch, capsys):
    def run(name, *args):
        monkeypatch.setattr("sys.argv", [name, *map(str, args)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_macro_f1_leaves_out_other_and_counts_direction():
    macro_f1 = runpy.run_path(str(EXAMPLES / "relation_classification.py"))["macro_f1"]
    gold = ["A(e1,e2)", "A(e1,e2)", "B(e2,e1)", "Other", "Other"]
    predicted = ["A(e1,e2)", "A(e2,e1)", "B(e2,e1)", "B(e2,e1)", "Other"]
    assert macro_f1(gold, predicted) == pytest.approx(100 * (1 / 2 + 2 / 3) / 2)


@pytest.mark.parametrize("tags", ["tokens", "term"])
def test_the_relation_classifier_learns_what_only_the_tags_tell(run_example, tmp_path, tags):
    vocab = {piece: id_ for id_, piece in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b"])}
    config = BertConfig(vocab_size=7, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16)
    BertModel(config).save_pretrained(tmp_path)
    BertTokenizer(vocab=vocab).save_pretrained(tmp_path)
    rows = [
        {"text": "<e1>a</e1> <e2>b</e2>", "label": "R(e1,e2)"},
        {"text": "<e2>a</e2> <e1>b</e1>", "label": "R(e2,e1)"},
    ]
    data = tmp_path / "train.jsonl"
    data.write_text("".join(json.dumps(row) + "\n" for row in rows * 20))
    output = run_example("relation_classification.py", data, "--model", tmp_path, "--tags", tags, "--epochs", 40)
    assert "macro-F1 100.00" in output


def test_the_character_model_reports_a_loss_and_prints_a_sample(run_example, tmp_path):
    text = tmp_path / "text.txt"
    text.write_text("abc" * 300)
    loss, sample = re.search(r"held-out loss (\S+)\n(.*)", run_example("character_lm.py", text, "--steps", 20)).groups()
    assert float(loss) < 1.09  # ln 3, the loss of guessing among the characters
    assert set(sample) == set("abc")
