"""The example scripts run from start to end, on toy data."""

import json
import re
import runpy
from pathlib import Path

import pytest
import torch
from transformers import BertConfig, BertModel, BertTokenizer, T5Config, T5ForConditionalGeneration

EXAMPLES = Path(__file__).parents[2] / "scripts" / "examples"


@pytest.fixture
def run_example(monkeypatch, capsys):
    def run(name, *args):
        monkeypatch.setattr("sys.argv", [name, *map(str, args)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def save_with_tokenizer(model, folder):
    vocab = {piece: id_ for id_, piece in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b"])}
    model.save_pretrained(folder)
    BertTokenizer(vocab=vocab).save_pretrained(folder)


def write_rows(folder, rows):
    path = folder / "rows.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_macro_f1_leaves_out_other_and_counts_direction():
    macro_f1 = runpy.run_path(str(EXAMPLES / "relation_classification.py"))["macro_f1"]
    gold = ["A(e1,e2)", "A(e1,e2)", "B(e2,e1)", "Other", "Other"]
    predicted = ["A(e1,e2)", "A(e2,e1)", "B(e2,e1)", "B(e2,e1)", "Other"]
    assert macro_f1(gold, predicted) == pytest.approx(100 * (1 / 2 + 2 / 3) / 2)


@pytest.mark.parametrize("tags", ["tokens", "vector"])
def test_the_relation_classifier_learns_what_only_the_tags_tell(run_example, tmp_path, tags):
    config = BertConfig(vocab_size=7, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16)
    save_with_tokenizer(BertModel(config), tmp_path)
    rows = [
        {"text": "<e1>a</e1> <e2>b</e2>", "label": "R(e1,e2)"},
        {"text": "<e2>a</e2> <e1>b</e1>", "label": "R(e2,e1)"},
    ]
    data = write_rows(tmp_path, rows * 20)
    output = run_example("relation_classification.py", data, "--model", tmp_path, "--tags", tags, "--epochs", 40)
    assert "macro-F1 100.00" in output


def test_the_character_model_reports_a_loss_and_prints_a_sample(run_example, tmp_path):
    text = tmp_path / "text.txt"
    text.write_text("abc" * 300)
    loss, sample = re.search(r"held-out loss (\S+)\n(.*)", run_example("character_lm.py", text, "--steps", 20)).groups()
    assert float(loss) < 1.09  # ln 3, the loss of guessing among the characters
    assert set(sample) == set("abc")


def test_the_span_classifier_learns_types_that_the_words_tell(run_example, tmp_path):
    config = BertConfig(vocab_size=7, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16)
    save_with_tokenizer(BertModel(config), tmp_path)
    texts = ["<x>a</x> &amp; <y>b</y>", "<z><y>b</y> <x>a</x></z>", "b"]
    data = write_rows(tmp_path, [{"text": text, "doc": str(doc)} for doc in range(6) for text in texts])
    output = run_example("span_typing.py", data, "--model", tmp_path, "--epochs", 60)
    assert "accuracy 100.00 on 5 spans of 1 documents" in output


def test_the_finder_learns_the_nested_entities_that_the_token_classifier_cannot(run_example, tmp_path):
    config = BertConfig(vocab_size=7, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16)
    save_with_tokenizer(BertModel(config), tmp_path)
    texts = ["<x>a</x> &amp;", "<z><y>b</y> <x>a</x></z>"]
    data = write_rows(tmp_path, [{"text": text, "doc": str(doc)} for doc in range(6) for text in texts])
    output = run_example("nested_entities.py", data, "--model", tmp_path, "--epochs", 60, "--rate", 0.005)
    assert "finder: precision 100.0, recall 100.0, f1 100.0 on 4 entities" in output
    assert "classifier: precision 100.0, recall 50.0" in output


@pytest.mark.parametrize("tags", ["both", "vector"])
def test_the_question_writer_learns_what_only_the_mark_tells(run_example, tmp_path, tags):
    torch.manual_seed(0)
    sizes = {"d_model": 32, "d_ff": 32, "d_kv": 8, "num_layers": 1, "num_heads": 4, "dropout_rate": 0.0}
    config = T5Config(vocab_size=7, decoder_start_token_id=0, eos_token_id=3, **sizes)
    save_with_tokenizer(T5ForConditionalGeneration(config), tmp_path)
    rows = [
        {"context": "a b", "question": word, "spans": [{"start": at, "end": at + 1, "label": "answer"}], "split": split}
        for word, at in (("a", 0), ("b", 2))
        for split in ("train", "test", "test")
    ]
    options = ("--model", tmp_path, "--tags", tags, "--epochs", 80, "--rate", 0.02)
    output = run_example("question_generation.py", write_rows(tmp_path, rows), *options)
    assert output.endswith("\na\na\nb\n")
    assert float(re.search(r"held-out loss (\S+)", output)[1]) < 0.2  # Without the mark, ln 2 over 3 tokens is 0.23.


def test_the_entity_finder_learns_a_conll_file_and_writes_it_back(run_example, tmp_path):
    config = BertConfig(vocab_size=7, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16)
    save_with_tokenizer(BertModel(config), tmp_path)
    data, written = tmp_path / "data.conll", tmp_path / "written.conll"
    data.write_text("a\tB-X\nb\tO\n\nb\tO\na\tB-X\n\n")
    output = run_example(
        "entity_recognition.py", data, data, written, "--model", tmp_path, "--epochs", 15, "--rate", 0.05
    )
    assert "'eval_f1': '1'" in output
    assert json.loads(output.splitlines()[-1])["labels"] == {"X": {"precision": 1, "recall": 1, "f1": 1, "support": 2}}
    assert written.read_text() == data.read_text()
