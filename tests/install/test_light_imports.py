"""The tokenizers with only the packages that docs/installing.md names for them."""

import subprocess
import sys

import pytest

PROGRAM = """
import pickle, sys, tokenizers
sys.modules.update(torch=None, datasets=None, jinja2=None, lxml=None, openpyxl=None)
import hf_tokembed as te
from hf_tokembed import *
from transformers import AutoTokenizer

tok = te.WordPieceTokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a"])
te.merge_vocab(tok, ["b"])
tok.add_tags("X")
tok.save_pretrained(sys.argv[1])
in_library = te.TaggedTokenizer(tok)
in_library.backend_tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
for tok in (pickle.loads(pickle.dumps(AutoTokenizer.from_pretrained(sys.argv[1]))), in_library):
    rows = tok(["a b", "b"], char_spans=[[(0, 1, "X")], []])
    ids = tok.pad(dict(rows), return_tensors="np")["input_ids"]
    texts = tok.batch_decode(ids, skip_special_tokens=True, skip_tags=True)
    print(type(tok).__name__, texts, len(tok.encode_arrow(["a"])), tok.is_native)
try:
    te.TokEmbedModel
except ImportError as error:
    print(error.name)
"""


@pytest.mark.unsanitized
def test_the_tokenizers_run_without_torch_and_datasets(tmp_path):
    result = subprocess.run([sys.executable, "-c", PROGRAM, tmp_path], capture_output=True, text=True, cwd=tmp_path)
    expected = ["WordPieceTokenizer ['a b', 'b'] 1 True", "TaggedTokenizer ['a b', 'b'] 1 False", "torch"]
    assert result.stdout.splitlines() == expected, result.stderr
