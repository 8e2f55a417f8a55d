"""`encode` on files of chats."""

import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import hf_tokembed as te

TEMPLATE = (
    "{{ tools | tojson }}{% for m in messages %}[CLS]{{ m.role }}:{{ m.content }}"
    "{% for call in m.tool_calls %}{{ call | tojson }}{% endfor %}[SEP]{% endfor %}"
    "{% if add_generation_prompt %}[CLS]assistant:{% endif %}"
)
ASK = {"role": "user", "content": "ada"}
ROWS = [
    {"messages": [ASK, {"role": "assistant", "tool_calls": [{"name": "cat", "arguments": arguments}]}], "tools": tools}
    for arguments, tools in (({"a": 1, "b": None}, None), ({"b": 0.3, "a": 2}, [{"name": "cat"}]))
]
ROWS.append({"messages": [ASK]})


@pytest.fixture
def tok(cli, tiny_bert):
    tok = te.load_tokenizer(tiny_bert, chat_template=TEMPLATE, model_max_length=500)
    tok.save_pretrained("tok")
    return tok


def write(rows):
    Path("chats.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize("output", ["rows.parquet", "rows.jsonl"])
def test_encode_gives_each_chat_the_row_of_a_call(cli, tok, output):
    write(ROWS)
    result = cli(f"encode tok chats.jsonl --messages-column messages --tools-column tools --train-on last -o {output}")
    assert "1 row has no label" in result.stderr
    is_table = output.endswith(".parquet")
    found = pq.read_table(output).to_pylist() if is_table else map(json.loads, Path(output).read_text().splitlines())
    for row, written in zip(ROWS, found, strict=True):
        expected = tok(**row, train_on="last")
        assert {name: written[name] for name in expected} == expected
        assert is_table or written["messages"] == row["messages"]


def test_a_bad_chat_is_named_by_its_line_and_flags_for_chats_need_their_column(cli, tok):
    write([ROWS[0], {"messages": [{"content": "bo"}]}])
    problem = cli("encode tok chats.jsonl --messages-column messages -o rows.parquet", status=2).stderr
    assert "2" in problem.partition("message 0 has no role")[0]
    assert "message 0 has no role" in problem
    assert "--messages-column" in cli("encode tok chats.jsonl --train-on last -o rows.parquet", status=2).stderr
    assert "--messages-column" in cli("encode tok chats.jsonl -o rows.parquet", status=2).stderr
