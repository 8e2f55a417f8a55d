"""`answer_spans`: answers as ranges of characters become `start_positions` and `end_positions`."""

import csv
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import Dataset
from transformers import AutoTokenizer, DataCollatorWithPadding
from typer.testing import CliRunner

import hf_tokembed as te
from hf_tokembed.cli._hf_tokembed_cli import app

QUESTION, CONTEXT = "un cafe", "cafe unaffable 中 un"  # [CLS] un cafe [SEP] cafe un ##aff ##able 中 un [SEP]
SQUAD = {"text": ["unaffable 中", "un"], "answer_start": [5, 17]}
WINDOWS = {"truncation": "only_second", "return_overflowing_tokens": True}


def positions(rows):
    return list(zip(map(int, rows["start_positions"]), map(int, rows["end_positions"]), strict=True))


@pytest.fixture(scope="module")
def gpt2():
    return te.load_tokenizer("openai-community/gpt2", pad_token="<|endoftext|>")


@pytest.mark.parametrize(
    "answers",
    [
        [(5, 16)],
        [(5, 16, "answer"), (0, 4, "answer")],
        [{"start": 5, "end": 16, "label": "answer"}],
        [{"start": 5, "end": 16, "text": "unaffable 中"}],
        [(4, 17)],
        [(6, 16)],
        SQUAD,
        json.dumps(SQUAD),
        [{"text": "unaffable 中", "answer_start": 5}],
        {"text": "unaffable 中", "answer_start": 5},
    ],
)
def test_each_form_gives_the_first_answers_tokens_in_the_last_text(tiny, answers):
    row = tiny(QUESTION, CONTEXT, answer_spans=answers)
    assert (row["start_positions"], row["end_positions"]) == (5, 8)
    if not isinstance(answers[0] if isinstance(answers, list) else None, tuple):
        table = tiny.encode_arrow([QUESTION], [CONTEXT], answer_spans=pa.array([answers])).to_pydict()
        assert positions(table) == [(5, 8)]


@pytest.mark.parametrize("none", [[], None, {"text": [], "answer_start": []}, {"text": [""], "answer_start": [-1]}])
def test_a_row_without_an_answer_points_at_the_classification_token(tiny, none):
    assert positions(tiny([QUESTION] * 2, [CONTEXT] * 2, answer_spans=[none, SQUAD])) == [(0, 0), (5, 8)]


def test_the_last_text_is_each_rows_own_unless_the_span_names_another(tiny):
    texts = [[CONTEXT], [QUESTION, "un", CONTEXT], [CONTEXT, QUESTION]]
    rows = tiny(segments=texts, answer_spans=[SQUAD, SQUAD, [(5, 16, None, 0)]])
    assert positions(rows) == [(2, 5), (7, 10), (2, 5)]


def test_an_answer_in_a_context_that_comes_first_is_told_to_name_its_text(tiny):
    answer = {"text": ["ca"], "answer_start": [0]}
    with pytest.raises(ValueError, match=r'in the row.s text 1, .* "segment"'):
        tiny(CONTEXT, "un un", answer_spans=answer)
    assert positions(tiny([CONTEXT], ["un un"], answer_spans=[answer | {"segment": [0]}])) == [(1, 1)]


@pytest.mark.parametrize(
    ("answers", "problem"),
    [
        ({"text": ["cafe"], "answer_start": [1]}, "gives its text as 'cafe', but those characters are 'afe '"),
        ({"text": ["cafe"], "answer_start": [-1]}, "does not lie in its text"),
        ([(17, 30)], "does not lie in its text"),
        ([(4, 5)], "the answer span .* covers no token"),
        ([(0, 1, None, 2)], "lies in text 2"),
        ({"text": ["un", "un"], "answer_start": [5]}, "SQuAD's"),
        ({"answer_start": [5]}, "SQuAD's"),
        ({"text": ["un"]}, "SQuAD's"),
        (["unaffable"], "SQuAD's"),
        ("unaffable", "SQuAD's"),
        ((5, 16), "SQuAD's"),
    ],
)
def test_a_bad_answer_is_an_error_with_its_row(tiny, answers, problem):
    with pytest.raises((ValueError, TypeError), match=f"Row 1: .*{problem}"):
        tiny([QUESTION] * 2, [CONTEXT] * 2, answer_spans=[SQUAD, answers])


@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", "FacebookAI/roberta-base"])
def test_positions_in_windows_are_those_of_a_loop_over_offsets(name):
    rng, ours, theirs = random.Random(0), te.load_tokenizer(name), AutoTokenizer.from_pretrained(name)
    words = ["Ada", "wrote", "unbelievable", "notes,", "é", "中", "1843"]
    contexts = [" ".join(rng.choices(words, k=rng.randint(1, 40))) for _ in range(50)]
    starts = [rng.choice([at for at, letter in enumerate(text) if letter != " "]) for text in contexts]
    spans = [
        (at, at + len(text[at : at + rng.randint(1, 4)].rstrip())) for at, text in zip(starts, contexts, strict=True)
    ]
    options = WINDOWS | {"max_length": 24, "stride": 8, "padding": True, "padding_side": "left"}
    rows, expected = theirs(["Who?"] * 50, contexts, return_offsets_mapping=True, **options), []
    held = [
        [at for at, (a, b) in enumerate(offsets) if rows.sequence_ids(row)[at] == 1 and a < end and max(a, start) < b]
        for row, offsets in enumerate(rows["offset_mapping"])
        for start, end in [spans[rows["overflow_to_sample_mapping"][row]]]
    ]
    samples = rows["overflow_to_sample_mapping"]
    for row, tokens in enumerate(held):
        is_whole = len(tokens) == max(len(held[at]) for at, sample in enumerate(samples) if sample == samples[row])
        expected.append(
            (tokens[0], tokens[-1]) if is_whole else (rows["input_ids"][row].index(theirs.cls_token_id),) * 2
        )
    found = ours(["Who?"] * 50, contexts, answer_spans=[[span] for span in spans], **options)
    assert (found["input_ids"], positions(found)) == (rows["input_ids"], expected)


def test_a_window_starts_early_to_hold_the_answer_and_one_too_long_is_an_error(tiny):
    rows = tiny(QUESTION, CONTEXT, answer_spans=SQUAD, max_length=9, **WINDOWS)
    assert positions(rows) == [(0, 0), (4, 7), (0, 0)]
    assert tiny.decode(rows["input_ids"][1][4:8]) == "unaffable 中"
    with pytest.raises(ValueError, match=r"Row 0: the answer span .* has 4 tokens, and no window has room"):
        tiny(QUESTION, CONTEXT, answer_spans=SQUAD, max_length=8, **WINDOWS)
    assert positions(tiny([QUESTION], [CONTEXT], answer_spans=[SQUAD], max_length=9, truncation=True)) == [(0, 0)]


def test_tags_that_a_window_reopens_move_the_answer(tiny):
    tiny.add_tags("A")
    rows = tiny("un", "<A>un un un 中 un</A>", answer_spans=[(12, 13)], max_length=8, **WINDOWS)
    found = [ids[start : end + 1] for ids, (start, end) in zip(rows["input_ids"], positions(rows), strict=True)]
    assert list(map(tiny.decode, found)) == ["[CLS]", "中", "[CLS]"]


def test_a_classification_token_at_the_end_is_found_there():
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    backend = Tokenizer(models.WordLevel({"a": 0, "<sep>": 1, "<cls>": 2, "<unk>": 3}, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    specials = [("<sep>", 1), ("<cls>", 2)]
    backend.post_processor = processors.TemplateProcessing("$A <sep> <cls>", "$A <sep> $B <sep> <cls>", specials)
    tok = te.TaggedTokenizer(backend, cls_token="<cls>", sep_token="<sep>")
    assert positions(tok(["a", "a"], ["a a", "<cls> a"], answer_spans=[[], []])) == [(5, 5), (5, 5)]


def test_without_a_classification_token_the_first_token_stands_for_no_answer(gpt2):
    rows = gpt2(["Who?"] * 2, ["Ada", "Ada did it"], answer_spans=[[], [(0, 3)]], padding=True, padding_side="left")
    assert positions(rows) == [(2, 2), (2, 3)]
    assert positions(gpt2(["Ada did"], answer_spans=[[(0, 3)]])) == [(0, 1)]
    with pytest.raises(ValueError, match=r"Row 1: no token can stand for a missing answer.* Give a question"):
        gpt2(["Who?", ""], ["Ada", "Ada"], answer_spans=[[], []])


@pytest.mark.parametrize(
    ("side", "expected"), [("right", [(5, 8), (0, 0), (3, 3)]), ("left", [(5, 8), (5, 5), (9, 9)])]
)
def test_lists_tensors_arrow_and_the_collator_agree(tiny, side, expected):
    tiny.padding_side = side
    texts, answers = ([QUESTION, "un", "un"], [CONTEXT, "un un", "中"]), [SQUAD, [], [(0, 1)]]
    for tensors in (None, "np", "pt"):
        assert positions(tiny(*texts, answer_spans=answers, padding=True, return_tensors=tensors)) == expected
    assert positions(tiny.encode_arrow(*texts, answer_spans=answers, padding=True).to_pydict()) == expected
    rows = Dataset.from_dict(dict(tiny(*texts, answer_spans=answers)))
    for format in (None, "torch"):
        batch = DataCollatorWithPadding(tiny)(list(rows.with_format(format)))
        assert (positions(batch), batch["start_positions"].shape) == (expected, (3,))


def test_padding_leaves_an_ignored_position_ignored(tiny):
    rows = {"input_ids": [[5, 5], [5]], "start_positions": [1, -100]}
    assert tiny.pad(rows, padding_side="left")["start_positions"] == [1, -100]


ROWS = [
    {"question": QUESTION, "context": CONTEXT, "answers": answers}
    for answers in (SQUAD, {"text": [], "answer_start": []})
]


def test_a_dataset_gets_positions_for_each_window_and_is_never_packed(tiny):
    data, columns = Dataset.from_list(ROWS), {"pair_column": "context", "answer_spans_column": "answers"}
    rows = te.tokenize_dataset(data, tiny, "question", max_length=9, **WINDOWS, **columns)
    assert positions(rows) == [(0, 0), (4, 7), (0, 0), (0, 0), (0, 0)]
    assert "end_positions" in te.tokenize_dataset(data.select([]), tiny, "question", **columns).column_names
    with pytest.raises(ValueError, match="Leave out answer_spans_column"):
        te.tokenize_dataset(data, tiny, "question", pack=4, **columns)


@pytest.mark.parametrize("name", ["in.jsonl", "in.csv", "in.parquet"])
def test_the_command_reads_answers_from_a_column(tiny, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    tiny.save_pretrained("tok")
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    pq.write_table(pa.Table.from_pylist(ROWS), "in.parquet")
    with open("in.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([ROWS[0], *([QUESTION, CONTEXT, json.dumps(row["answers"])] for row in ROWS)])
    flags = "--column question --pair-column context --answers-column answers -o out.parquet"
    result = CliRunner().invoke(app, ["encode", "tok", name, *flags.split()], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert positions(pq.read_table("out.parquet").to_pydict()) == [(5, 8), (0, 0)]
