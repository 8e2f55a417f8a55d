"""Merge a vocabulary file, such as SciBERT's, into bert-base-uncased and its masked-LM model, and check the result."""

import argparse
import sys
import tempfile
import time

import torch
from transformers import AutoModelForMaskedLM, BertTokenizer

import hf_tokembed as te

BERT = "google-bert/bert-base-uncased"


def timed_merge(path, model=None):
    tokenizer = te.WordPieceTokenizer.from_pretrained(BERT)
    start = time.perf_counter()
    report = te.merge_vocab(tokenizer, path, model)
    tokenizer("The first call builds the engine, so it counts.")
    print(f"{report} in {time.perf_counter() - start:.2f} s, {'without' if model is None else 'with'} the model")
    return tokenizer, report


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    path = parser.parse_args().path

    before = BertTokenizer.from_pretrained(BERT)
    model = AutoModelForMaskedLM.from_pretrained(BERT)
    weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    timed_merge(path)
    tokenizer, report = timed_merge(path, model)
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        model.save_pretrained(folder)
        stock = BertTokenizer.from_pretrained(folder)
        saved = {
            name: tensor.clone() for name, tensor in AutoModelForMaskedLM.from_pretrained(folder).state_dict().items()
        }

    words = [token for token in report.added if not token.startswith("##")]
    # "x" before a continuation piece makes a word that can use it.
    texts = [token.replace("##", "x") for token in te.Vocab.from_file(path)]
    table = saved["bert.embeddings.word_embeddings.weight"]
    means = torch.stack([table[ids].mean(0) for ids in before(words, add_special_tokens=False)["input_ids"]])
    checks = {
        "every old id is unchanged": before.get_vocab().items() <= tokenizer.get_vocab().items(),
        "every old row and weight is unchanged": all(torch.equal(saved[n][: len(w)], w) for n, w in weights.items()),
        "the model has a row per id": len(table) == len(saved["cls.predictions.bias"]) == len(tokenizer),
        "each new word is one token": tokenizer(words, add_special_tokens=False)["input_ids"]
        == [[report.added[word]] for word in words],
        "its row is the mean of its old pieces": torch.allclose(
            table[[report.added[w] for w in words]], means, atol=1e-6
        ),
        "stock on the saved folder has our vocabulary": stock.get_vocab() == tokenizer.get_vocab(),
        f"and gives our ids on {len(texts)} words": stock(texts)["input_ids"] == tokenizer(texts)["input_ids"],
    }
    for claim, holds in checks.items():
        print("ok    " if holds else "FAILED", claim)
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
