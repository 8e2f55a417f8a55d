import json
import string
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers
from typer.testing import CliRunner

from hf_tokembed.cli._hf_tokembed_cli import app

WORDS = ["ada", "met", "bo", "in", "paris", "the", "cat", "sat", "cafe", "un", "##aff", "##able"]
PIECES = [
    *["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS],
    *string.ascii_lowercase + string.digits + string.punctuation + "“”€–",
    *(f"##{character}" for character in string.ascii_lowercase + string.digits),
]


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    """The folder of a stock checkpoint, which takes 32 tokens."""
    folder = tmp_path_factory.mktemp("tiny_bert")
    vocab = {piece: index for index, piece in enumerate(PIECES)}
    transformers.BertTokenizer(vocab=vocab, model_max_length=32).save_pretrained(folder)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=len(vocab), max_position_embeddings=32, **sizes)
    transformers.BertForMaskedLM(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def tiny_stock(tiny_bert):
    return transformers.AutoTokenizer.from_pretrained(tiny_bert)


@pytest.fixture
def cli(tmp_path, monkeypatch, tiny_bert):
    """Run a command line in this process, in an empty folder. The word MODEL stands for `tiny_bert`."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more, status=0, stdin=None):
        arguments = [str(tiny_bert) if word == "MODEL" else word for word in line.split()]
        result = CliRunner().invoke(app, [*arguments, *more], input=stdin, catch_exceptions=False)
        assert status in (result.exit_code, None), result.output
        return result

    verbosity = transformers.logging.get_verbosity()
    yield run
    transformers.logging.set_verbosity(verbosity)


@pytest.fixture
def carried():
    """The rows of an output file without the tokenizer's columns. JSON is read strictly, in a file or in a column."""

    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    def read(name):
        if name.endswith(".parquet"):
            table = pq.read_table(name)
            coded = {field.name for field in table.schema if field.type == pa.json_()}
            rows = [
                {key: json.loads(value or "null") if key in coded else value for key, value in row.items()}
                for row in table.to_pylist()
            ]
        else:
            rows = [json.loads(line, parse_constant=refuse) for line in Path(name).read_bytes().splitlines()]
        ours = ("input_ids", "token_type_ids", "attention_mask")
        return [{key: value for key, value in row.items() if key not in ours} for row in rows]

    return read
