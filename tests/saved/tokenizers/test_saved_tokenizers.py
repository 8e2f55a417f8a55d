"""A folder of each kind. Every later version must open them and give the same output, so never regenerate them."""

import json
from pathlib import Path

import pytest
from transformers import AutoTokenizer

import hf_tokembed as te

HERE = Path(__file__).parent


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("wordpiece", te.WordPieceTokenizer),
        ("characters", te.CharacterTokenizer),
        ("without_tag_tokens", te.WordPieceTokenizer),
        ("byte_pairs", te.TaggedTokenizer),
        ("with_segment_ids", te.TaggedTokenizer),
    ],
)
def test_a_saved_folder_opens_whole(name, kind, tmp_path):
    expected = json.loads((HERE / f"{name}.json").read_bytes())
    first = AutoTokenizer.from_pretrained(HERE / name)
    first.save_pretrained(tmp_path)
    for tokenizer in (first, kind.from_pretrained(tmp_path)):
        assert type(tokenizer) is kind
        assert tokenizer.get_vocab() == expected["vocab"]
        assert tokenizer.special_tokens_map == expected["special_tokens"]
        result = tokenizer(expected["texts"], padding=True, truncation=True)
        assert dict(result) == expected["encoded"]
        assert tokenizer.batch_decode(result["input_ids"], skip_special_tokens=True) == expected["decoded"]
