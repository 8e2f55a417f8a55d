"""Every later version must load these folders and give these outputs, so never regenerate them."""

import json
from pathlib import Path

import pytest
import torch
from transformers import AutoModel, AutoModelForSeq2SeqLM, AutoModelForSequenceClassification

import hf_tokembed as te

HERE = Path(__file__).parent


@pytest.mark.parametrize("case", [0, 1], ids=["written tags", "given spans and segments"])
def test_a_format_1_model_gives_its_recorded_output(case):
    expected = json.loads((HERE / "expected.jsonl").read_text().splitlines()[case])
    inputs = {name: torch.tensor(value) for name, value in expected["inputs"].items()}
    classifier = AutoModelForSequenceClassification.from_pretrained(HERE / "folder")
    assert isinstance(classifier, te.TokEmbedForSequenceClassification)
    first_token = AutoModel.from_pretrained(HERE / "folder")(**inputs).last_hidden_state[:, 0]
    torch.testing.assert_close(classifier(**inputs).logits, torch.tensor(expected["logits"]), atol=1e-4, rtol=0)
    torch.testing.assert_close(first_token, torch.tensor(expected["first_token"]), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "kind"), [("span_classifier", te.TokEmbedForSpanClassification), ("seq2seq", AutoModelForSeq2SeqLM)]
)
def test_the_other_kinds_load_whole_and_give_their_recorded_output(name, kind):
    expected = json.loads((HERE / f"{name}.json").read_text())
    model, report = kind.from_pretrained(HERE / name, output_loading_info=True)
    assert not any(report.values())
    logits = model(**{column: torch.tensor(value) for column, value in expected["inputs"].items()}).logits
    torch.testing.assert_close(logits, torch.tensor(expected["logits"]), atol=1e-4, rtol=0)
