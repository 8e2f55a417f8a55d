"""Checks `TokEmbedForSeq2SeqLM` against pretrained checkpoints, on the paragraphs of a JSON Lines file.

    python scripts/checks/encoder_decoders.py squad_answers.jsonl [MODEL ...]

Each line of the data is {"context": "Ada was born in 1815.", "spans": [{"start": 16, "end": 20, "label": "answer"}]}.
"""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoModelForSeq2SeqLM

import hf_tokembed as te

MODELS = ("google-t5/t5-small", "facebook/bart-large-cnn")
ROWS = 4
SHORT = {"max_new_tokens": 16, "min_length": 0}
FIRST_STEP = SHORT | {"max_new_tokens": 1, "num_beams": 1, "output_logits": True, "return_dict_in_generate": True}


@torch.no_grad()
def check(name: str, texts: list[str], spans: list) -> None:
    stock, tok = AutoModelForSeq2SeqLM.from_pretrained(name), te.load_tokenizer(name, tags=["answer"])
    model = te.TokEmbedForSeq2SeqLM.from_backbone(name, tok)
    inputs = tok(texts, padding=True, return_tensors="pt")
    for beams in (1, 4):
        found, expected = (each.generate(**inputs, **SHORT, num_beams=beams) for each in (model, stock))
        assert torch.equal(found, expected)
    old = min(tok.vocab_size, stock.config.vocab_size)  # T5 has spare rows, and bart-large-cnn none for <mask>.
    logits = [each(**inputs, decoder_input_ids=found).logits[..., :old] for each in (model, stock)]
    print(f"{name}: equal ids, greedy and with 4 beams; logits within {(logits[0] - logits[1]).abs().max():.1e}")
    torch.testing.assert_close(*logits)

    for mode in (True, False):
        model.config.tag_tokens = tok.tag_tokens = mode
        tagged = tok(texts, char_spans=spans, padding=True, return_tensors="pt")
        first = model(**tagged, decoder_input_ids=found[:, :1]).logits[:, 0]
        gap = (model.generate(**tagged, **FIRST_STEP).logits[0] - first).abs().max()
        effect = (first[:, :old] - logits[0][:, 0]).abs().max()
        print(f"  tag_tokens={mode}: tags move the first logits by {effect:.2f}; generate's are within {gap:.1e}")
        assert gap < 1e-4 < effect


def main() -> None:
    rows = {row["context"]: row["spans"] for row in map(json.loads, Path(sys.argv[1]).read_bytes().splitlines())}
    texts = sorted(rows, key=len)[:ROWS]
    for name in sys.argv[2:] or MODELS:
        check(name, texts, [rows[text] for text in texts])


if __name__ == "__main__":
    main()
