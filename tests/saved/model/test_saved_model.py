"""Every later version must load these folders and give these outputs, so never regenerate them."""

import json
import pickle
from pathlib import Path

import pytest
import torch
import transformers
from packaging.version import Version
from transformers import AutoModel, AutoModelForSeq2SeqLM, AutoModelForSequenceClassification, AutoTokenizer

import hf_tokembed as te
from hf_tokembed.saving import FORMAT_KEY, FORMAT_VERSION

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
    ("name", "kind"),
    [
        ("span_classifier", te.TokEmbedForSpanClassification),
        ("seq2seq", AutoModelForSeq2SeqLM),
        ("composite", te.TokEmbedForCausalLM),
    ],
)
def test_the_other_kinds_load_whole_and_give_their_recorded_output(name, kind):
    expected = json.loads((HERE / f"{name}.json").read_text())
    model, report = kind.from_pretrained(HERE / name, output_loading_info=True)
    assert not any(report.values())
    logits = model(**{column: torch.tensor(value) for column, value in expected["inputs"].items()}).logits
    torch.testing.assert_close(logits, torch.tensor(expected["logits"]), atol=1e-4, rtol=0)


def test_a_span_finder_gives_its_recorded_spans():
    """Its logits alone would not show a change in how ranges are scored from them."""
    folder, expected = HERE / "span_finder", json.loads((HERE / "span_finder.json").read_text())
    model, report = te.TokEmbedForSpanFinding.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    found = te.predict_spans(model, AutoTokenizer.from_pretrained(folder), **expected["call"])
    assert found.to_list() == [pytest.approx(span, abs=1e-4) for span in expected["spans"]] != []


# Each has its tokenizer beside it, and a random segment table. Before format 3, row 0 is random too.
WITH_TOKENIZERS = {
    "roberta_pair": AutoModelForSequenceClassification,  # format 1: the second text is in segment 2
    "t5_pair": AutoModelForSeq2SeqLM,  # format 2: the second text is in segment 0
    "without_tag_tokens": AutoModelForSequenceClassification,  # format 1
    "stock_tokenizer": AutoModelForSequenceClassification,  # format 1: its tags are plain added tokens
    "two_separators": AutoModelForSequenceClassification,  # format 3: RoBERTa, whose second text is in segment 1
    "segment_column": AutoModelForSequenceClassification,  # format 3: GPT-2, with return_segment_ids=True
}


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize("name", WITH_TOKENIZERS)
def test_a_folder_with_its_tokenizer_gives_the_recorded_ids_and_logits(name, saved_again, tmp_path):
    kind, tok = WITH_TOKENIZERS[name], AutoTokenizer.from_pretrained(HERE / name)
    model, report = kind.from_pretrained(HERE / name, output_loading_info=True)
    assert not any(report.values())
    if saved_again:
        model.save_pretrained(tmp_path)
        tok.save_pretrained(tmp_path)
        model, tok = kind.from_pretrained(tmp_path), AutoTokenizer.from_pretrained(tmp_path)
    cases = [json.loads(line) for line in (HERE / f"{name}.jsonl").read_text().splitlines()]
    assert cases
    for case in cases:
        inputs = tok(**case["call"], padding=True, return_tensors="pt")
        assert {column: value.tolist() for column, value in inputs.items()} == case["inputs"]
        logits = model(**inputs, **{column: torch.tensor(value) for column, value in case["others"].items()}).logits
        torch.testing.assert_close(logits, torch.tensor(case["logits"]), atol=1e-4, rtol=0)


@pytest.mark.skipif(Version(transformers.__version__) < Version("5.27"), reason="it holds models of transformers 5.27")
@pytest.mark.parametrize(("version", "kinds"), [("0.1.0", 8), ("0.2.0", 1)])
def test_whole_models_from_torch_save_give_their_recorded_output_and_can_be_saved_again(version, kinds, tmp_path):
    cases = torch.load(HERE / f"pickled_by_{version}.pt", weights_only=False)
    assert len({type(case["model"]) for case in cases}) == kinds
    for number, case in enumerate(cases):
        model, folder = case["model"], tmp_path / str(number)
        model.save_pretrained(folder)
        assert json.loads((folder / "config.json").read_text())[FORMAT_KEY] == FORMAT_VERSION
        for each in (model, pickle.loads(pickle.dumps(model)), type(model).from_pretrained(folder)):
            torch.testing.assert_close(each(**case["inputs"])[0], case["output"], atol=1e-4, rtol=0)
