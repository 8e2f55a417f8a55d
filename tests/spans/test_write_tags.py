"""`write_tags`, as the inverse of `read_tags` and as redaction."""

import random
from itertools import permutations

import pytest
from datasets import Dataset

import hf_tokembed as te

NAMES = ["PER", "per", "LOC", "3"]


def random_spans(rng, text):
    return [(*sorted(rng.choices(range(len(text) + 1), k=2)), rng.choice(NAMES)) for _ in range(rng.randint(0, 5))]


def test_one_text_is_tagged_or_redacted():
    assert te.write_tags("Ada met Bo", [(0, 3, "PER")]) == "<PER>Ada</PER> met Bo"
    assert te.write_tags("Ada met Bo", [(0, 3, "PER")], replace="[{label}]") == "[PER] met Bo"


def test_tags_nest_touch_cross_and_may_be_empty():
    spans = [(0, 1, "B"), (0, 2, "A"), (2, 4, "A"), (3, 5, "B"), (2, 2, "br"), (5, 6, "work of art")]
    assert te.write_tags("abcdef", spans) == "<A><B>a</B>b</A><A><br/>c<B>d</A>e</B><work_of_art>f</work_of_art>"


def test_a_result_of_predict_spans_serves_a_batch_or_one_text():
    found = Dataset.from_dict({"row": [0, 2], "start": [0, 3], "end": [3, 7], "label": ["PER", "LOC"], "score": [1, 1]})
    texts = Dataset.from_dict({"text": ["Ada", "no", "in Oslo", ""]})["text"]
    assert te.write_tags(texts, found) == ["<PER>Ada</PER>", "no", "in <LOC>Oslo</LOC>", ""]
    assert te.write_tags("Ada left", found.select([0]), replace="") == " left"
    assert te.write_tags("Ada left", found.select([]), replace="") == "Ada left"


def test_what_is_written_reads_back_and_only_what_would_not_is_refused():
    rng, outcomes = random.Random(0), {"written": 0, "cross": 0, "holds": 0}
    pieces = [*"ab é李🎉<>/&\"'\n", "&lt;", "<b>", "</b>", "<PE", "R>", "PER", "<LOC ", "</per>"]
    for _ in range(3000):
        text = "".join(rng.choices(pieces, k=rng.randint(0, 8)))
        spans = random_spans(rng, text)
        names = sorted({label for _, _, label in spans})
        crosses = any(a[0] < b[0] < a[1] < b[1] and a[2] == b[2] for a, b in permutations(spans, 2))
        try:
            written = te.write_tags(text, spans)
        except ValueError as error:
            outcome = "cross" if " cross, " in str(error) else "holds"
            assert crosses or any(f"<{slash}{name}".lower() in text.lower() for name in names for slash in ("", "/"))
        else:
            assert te.read_tags(written, names) == (text, sorted(spans, key=lambda span: (span[0], -span[1])))
            outcome = "written"
        assert (outcome == "cross") == crosses
        outcomes[outcome] += 1
    assert outcomes["written"] > 2000
    assert min(outcomes.values()) > 20


def test_no_character_of_a_redacted_span_survives_and_every_other_does():
    rng = random.Random(0)
    for _ in range(3000):
        text = "".join(rng.sample("abcdefghijklé李🎉<>{} \n", rng.randint(0, 20)))  # no character comes twice
        spans = random_spans(rng, text)
        hidden = {character for start, end, _ in spans for character in text[start:end]}
        assert te.write_tags(text, spans, replace="#").replace("#", "") == "".join(c for c in text if c not in hidden)
        masked = te.write_tags(text, spans, replace=lambda span: "#" * (span["end"] - span["start"]))
        assert masked == "".join("#" if character in hidden else character for character in text)


def test_spans_that_overlap_are_redacted_as_one_under_the_longest_label():
    spans = [(0, 2, "A"), (1, 5, "B"), (4, 6, "A"), (2, 3, "C"), (6, 7, "D"), (8, 8, "E")]
    assert te.write_tags("abcdefg hi", spans, replace="[{label}]") == "[B][D] hi"
    assert te.write_tags("abcdefg hi", spans, replace=lambda span: span["text"].upper()) == "ABCDEFG hi"


def test_redaction_refuses_no_text_and_no_label():
    spans = [(0, 1, "PER"), (8, 11, "a <b> {c}"), (12, 14)]
    assert te.write_tags("a <PER> {x} Bo", spans, replace="[{label}]") == "[PER] <PER> [a <b> {c}] []"


def test_half_of_a_surrogate_pair_stays():
    assert te.write_tags("\ud83c < a", [(4, 5, "X")]) == "\ud83c < <X>a</X>"


@pytest.mark.parametrize(
    ("text", "spans", "options", "message"),
    [
        ("Ada <PER>", [(0, 3, "PER")], {}, "Row 0: its text holds '<PER>', which would be read back as a tag"),
        (["Ada", "a </per>"], [[(0, 3, "PER")], []], {}, "Row 1: its text holds '</per>'"),
        ("abc", [(0, 2, "X"), (1, 3, "X")], {}, r"\(0, 2, 'X'\) and \(1, 3, 'X'\) cross"),
        ("abc", [(0, 2, "a=b")], {}, "cannot name a tag"),
        ("abc", [(0, 2)], {}, r"Row 0: spans holds \(0, 2\)"),
        ("abc", [(0, 4, "X")], {"replace": ""}, "Row 0: .* does not lie in its text"),
        ("abc", [(0, 1, "X", 1)], {"replace": ""}, "lies in segment 1"),
        ("🎉 Bo left", [{"start": 3, "end": 5, "text": "Bo"}], {"replace": ""}, "'Bo', but those characters are 'o '"),
        (["a", "b"], [[]], {}, "spans has 1 rows, not 2"),
        (["a", None], [[], []], {}, "Row 1: expected a string"),
        ("abc", [], {"replace": "{type}"}, "replace is '{type}'. Give a function, or a string whose fields"),
        ("abc", [(0, 1, "X")], {"replace": lambda span: None}, "replace gave a NoneType"),
    ],
)
def test_what_cannot_be_written_is_refused_with_the_cause(text, spans, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        te.write_tags(text, spans, **options)


@pytest.mark.parametrize("spans", [{"entities": [(0, 3, "PER")]}, {"start": [0], "end": [3], "label": ["PER"]}])
def test_one_texts_spans_may_be_a_record(spans):
    assert te.write_tags("Ada met Bo", spans) == "<PER>Ada</PER> met Bo"


def test_a_whole_dataset_is_not_taken_for_its_texts():
    with pytest.raises(TypeError, match="Give its column of strings"):
        te.write_tags(Dataset.from_dict({"text": ["Ada"]}), [[]])
