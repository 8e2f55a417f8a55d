"""llguidance, xgrammar and outlines each hold our causal model to a JSON schema, through our tokenizer.

    pip install llguidance xgrammar outlines
    python scripts/checks/constrained_generation.py [MODEL]

Each must write an object that fits the schema, and the same one as with transformers' own model and tokenizer.
"""

import json
import sys
from typing import Any

import jsonschema
import outlines
import xgrammar
from transformers import AutoModelForCausalLM, AutoTokenizer
from xgrammar.contrib.hf import LogitsProcessor

import hf_tokembed as te

PROMPT = "The capital of Norway, as JSON:"
SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", "Łódź"]}, "coastal": {"type": "boolean"}},
    "required": ["city", "coastal"],
    "additionalProperties": False,
}
GREEDY = {"max_new_tokens": 40, "do_sample": False}


def by_xgrammar(model: Any, tokenizer: Any) -> str:
    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo.from_huggingface(tokenizer))
    processor = LogitsProcessor(compiler.compile_json_schema(SCHEMA, any_whitespace=False))
    inputs = tokenizer(PROMPT, return_tensors="pt")
    ids = model.generate(**inputs, logits_processor=[processor], **GREEDY)
    return tokenizer.decode(ids[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)


def by_outlines(model: Any, tokenizer: Any, backend: str = "outlines_core") -> str:
    schema = outlines.types.JsonSchema(SCHEMA | {"x-guidance": {"whitespace_flexible": False}})
    return outlines.from_transformers(model, tokenizer)(PROMPT, schema, backend=backend, **GREEDY)


def by_llguidance(model: Any, tokenizer: Any) -> str:
    return by_outlines(model, tokenizer, "llguidance")


if __name__ == "__main__":
    name = sys.argv[1] if len(sys.argv) > 1 else "distilbert/distilgpt2"
    tok = te.load_tokenizer(name)
    ours = te.TokEmbedForCausalLM.from_backbone(name, tok), tok
    stock = AutoModelForCausalLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    for write in (by_xgrammar, by_outlines, by_llguidance):
        text = write(*ours)
        jsonschema.validate(json.loads(text), SCHEMA)
        assert text == write(*stock), write.__name__
        print(f"{write.__name__.removeprefix('by_')}: {text}")
