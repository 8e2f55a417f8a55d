"""`predict_answers`, with models whose logits are given, and with tiny real ones."""

import pickle
import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
import transformers
from datasets import Dataset, DatasetDict
from transformers.modeling_outputs import QuestionAnsweringModelOutput

import hf_tokembed as te
from hf_tokembed.data.answers import AnswerJob

SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}


class Scripted(transformers.BertForQuestionAnswering):
    """A token's logits are those given for its id, plus a number that differs from window to window."""

    def __init__(self, tokenizer, starts, ends):
        super().__init__(transformers.BertConfig(vocab_size=len(tokenizer), **SIZES))
        self.table = torch.zeros(len(tokenizer), 2)
        for side, given in enumerate((starts, ends)):
            for token, logit in given.items():
                self.table[tokenizer.convert_tokens_to_ids(token), side] = logit

    def forward(self, input_ids, start_positions=None, **_):
        logits = self.table[input_ids] + input_ids.sum(1)[:, None, None] % 50
        return QuestionAnsweringModelOutput(start_logits=logits[..., 0], end_logits=logits[..., 1])


@pytest.fixture
def model(tiny):
    return Scripted(tiny, {"cafe": 9}, {"中": 9})


def answers(model, tokenizer, context, question="un", **options):
    found = te.predict_answers(model, tokenizer, {"question": question, "context": context}, **options)
    return list(found["answer"])


@pytest.mark.parametrize(("side", "context_first"), [("right", None), ("left", False), ("left", True)])
def test_an_answer_is_found_once_wherever_the_windows_fall(tiny, model, side, context_first):
    tiny.padding_side = tiny.truncation_side = side
    contexts = ["un " * at + "cafe un 中" + " un" * (40 - at) for at in range(41)]
    data = {"question": "cafe 中", "context": contexts}
    found = te.predict_answers(model, tiny, data, max_length=16, top_k=2, context_first=context_first)
    best, second = found[::2], found[1::2]
    assert found.column_names == ["row", "start", "end", "answer", "score"]
    assert best["row"] == second["row"] == list(range(41))
    assert (best["start"], set(best["answer"])) == ([3 * at for at in range(41)], {"cafe un 中"})
    assert best["score"] == pytest.approx([(np.e**9 / (np.e**9 + 43)) ** 2] * 41, rel=1e-4)
    assert max(second["score"]) < 0.001


def test_a_tokenizer_that_pads_on_the_left_needs_the_order_of_the_texts_and_the_model_gets_that(tiny, model):
    tiny.padding_side, read = "left", []
    with pytest.raises(ValueError, match="Pass context_first as True"):
        answers(model, tiny, "cafe 中")
    model.register_forward_pre_hook(lambda _, args, given: read.append(given), with_kwargs=True)
    for context_first, texts in ((False, ("un", "cafe 中")), (True, ("cafe 中", "un"))):
        assert answers(model, tiny, "cafe 中", context_first=context_first) == ["cafe 中"]
        for name in ("input_ids", "token_type_ids"):
            assert read[-1][name].tolist() == [tiny(*texts)[name]]


def test_the_best_answers_are_those_of_a_search_through_all_pairs(tiny):
    rng, words = random.Random(0), list("abcdefghijkl")
    tiny.add_tokens(words)
    for _ in range(10):
        starts, ends = ({word: rng.gauss(0, 2) for word in words} for _ in range(2))
        ranked = {
            " ".join(words[a : b + 1]): starts[words[a]] + ends[words[b]] for b in range(12) for a in range(b + 1)
        }
        ranked[""], count = 0, rng.choice([1, 3, 20, 100])
        found = answers(Scripted(tiny, starts, ends), tiny, " ".join(words), top_k=count, allow_none=True)
        assert found == sorted(ranked, key=ranked.get, reverse=True)[:count]


def test_a_start_and_an_end_that_no_window_holds_together_make_no_answer(tiny):
    model = Scripted(tiny, {"cafe": 9, "un": -1}, {"中": 8, "un": -1})
    assert answers(model, tiny, "cafe " + "un " * 30 + "中", max_length=16) == ["cafe"]


def test_no_answer_wins_only_where_it_is_allowed_and_every_window_prefers_it(tiny):
    model = Scripted(tiny, {"[CLS]": 5, "cafe": 9}, {"[CLS]": 5, "cafe": 9})
    contexts = ["un " * 40, "un " * 40 + "cafe"]
    assert answers(model, tiny, contexts, max_length=16, allow_none=True) == ["", "cafe"]
    assert answers(model, tiny, contexts, max_length=16) == ["un", "cafe"]


def test_a_context_without_words_gets_the_empty_answer(tiny, model):
    found = te.predict_answers(model, tiny, {"question": ["un", "", "un"], "context": ["", "cafe 中", " \n"]})
    assert list(found["answer"]) == ["", "cafe 中", ""]
    assert found[2] == {"row": 2, "start": 0, "end": 0, "answer": "", "score": 1.0}
    assert answers(model, tiny, "", "") == [""]


def test_an_answer_takes_in_the_whole_of_a_word_and_of_a_character(tiny):
    assert answers(Scripted(tiny, {"##aff": 9}, {"##aff": 9}), tiny, "cafe unaffable 中") == ["unaffable"]
    assert answers(Scripted(tiny, {"cafe": 9}, {"cafe": 9}), tiny, "un cafe\u0301 un") == ["cafe\u0301"]
    gpt2 = te.load_tokenizer("openai-community/gpt2")
    piece = gpt2.tokenize("東")[0]
    assert answers(Scripted(gpt2, {piece: 9}, {piece: 9}), gpt2, "to 京東京", "Where?") == ["東"]


def test_an_answer_neither_starts_nor_ends_at_a_tag(tiny):
    tiny.add_tags("A")
    model = Scripted(tiny, {"<A>": 20, "cafe": 9}, {"</A>": 20, "中": 9})
    assert answers(model, tiny, "un <A>cafe 中</A> un", tag_tokens=True) == ["cafe 中"]


@pytest.mark.parametrize("context_first", [False, True])
def test_a_long_question_is_an_error_only_where_it_would_be_cut(tiny, model, context_first):
    options = {"max_length": 16, "context_first": context_first}
    assert answers(model, tiny, "cafe 中", "un " * 11, **options) == ["cafe 中"]
    assert answers(model, tiny, "un " * 30 + "cafe 中", "un " * 6, **options) == ["cafe 中"]
    with pytest.raises(ValueError, match=r"Row 1: the question has 7 tokens.* raise max_length"):
        answers(model, tiny, "un " * 30, ["un", "un " * 7], **options)


ROWS = [{"q": "un", "c": "un cafe 中", "id": 1}, {"q": "un", "c": "cafe un 中 un", "id": 2}]
COLUMNS = {"question_column": "q", "context_column": "c"}


@pytest.mark.parametrize(
    "form",
    [
        list,
        iter,
        Dataset.from_list,
        lambda rows: Dataset.from_list(rows).to_iterable_dataset(),
        lambda rows: Dataset.from_list(rows)[:],
        lambda rows: {"q": "un", "c": Dataset.from_list(rows)["c"]},
        pa.Table.from_pylist,
        pd.DataFrame,
    ],
)
def test_every_form_of_data_gives_the_same(tiny, model, form):
    assert te.predict_answers(model, tiny, form(ROWS), **COLUMNS)["answer"][:] == ["cafe 中", "cafe un 中"]


def test_no_rows_give_the_columns_and_a_worker_gives_the_same(tiny, model):
    job = pickle.loads(pickle.dumps(AnswerJob(model, tiny, "q", "c", 1, False)))
    [table] = job(pa.Table.from_pylist(ROWS), 7)
    assert (table["row"].to_pylist(), table["answer"].to_pylist()) == ([7, 8], ["cafe 中", "cafe un 中"])
    assert te.predict_answers(model, tiny, []).data.schema.types == table.schema.types == job.no_results().schema.types


@pytest.mark.parametrize(
    ("data", "options", "problem"),
    [
        ("un", {}, "data is a str"),
        (DatasetDict(), {}, "Give one split"),
        ({"q": "un"}, {}, "There is no column 'c'"),
        ({"q": ["un"], "c": ["un", "un"]}, {}, "Row 1: .* a string under each of"),
        ([("un", "un")], {}, "Row 0: .* Give a dict"),
        (pa.table({"q": ["un", "un"], "c": ["un", None]}), {}, "Row 1: the text is None"),
        (pa.table({"q": ["un"], "c": [["un", "un"]]}), {}, "Row 0: its question or its context is a list"),
        (ROWS, {"top_k": 0}, "top_k=0 is out of range"),
        (ROWS, {"max_length": 4}, "max_length=4 is out of range"),
    ],
)
def test_bad_input_is_named(tiny, model, data, options, problem):
    with pytest.raises((TypeError, ValueError), match=problem):
        te.predict_answers(model, tiny, data, **COLUMNS, **options)


def test_another_head_is_refused(tiny):
    model = transformers.BertForTokenClassification(transformers.BertConfig(vocab_size=10, **SIZES))
    with pytest.raises(TypeError, match="AutoModelForQuestionAnswering"):
        answers(model, tiny, "un")


CONFIGS = {
    "bert": SIZES | {"initializer_range": 1.0},
    "gpt2": {"n_embd": 8, "n_layer": 1, "n_head": 1, "initializer_range": 1.0},
    "xlnet": {"d_model": 8, "d_inner": 8, "n_layer": 1, "n_head": 1, "d_head": 8, "initializer_range": 1.0},
    "t5": {"d_model": 8, "d_kv": 8, "d_ff": 8, "num_layers": 1, "decoder_start_token_id": 0},
}


@pytest.mark.parametrize(("family", "ours"), [*((name, False) for name in CONFIGS), ("bert", True), ("gpt2", True)])
def test_scores_are_the_models_own_probabilities_for_the_pair(tiny, family, ours, tmp_path):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, vocab_size=10, **CONFIGS[family])
    model = transformers.AutoModelForQuestionAnswering.from_config(config)
    model.save_pretrained(tmp_path)
    model = (te.TokEmbedForQuestionAnswering.from_backbone(tmp_path, tiny) if ours else model).eval()
    contexts = ["cafe un 中" + " un" * 20, "中 cafe un" + " un" * 19]
    found = te.predict_answers(model, tiny, {"question": "un", "context": contexts})
    for row, context in zip(found, contexts, strict=True):
        inputs = tiny("un", context, answer_spans=[(row["start"], row["end"])], return_tensors="pt")
        start, end = inputs.pop("start_positions"), inputs.pop("end_positions")
        outputs, allowed = model(**inputs), torch.tensor([text == 1 for text in inputs.sequence_ids()])
        allowed[0] = True
        starts, ends = (outputs[f"{side}_logits"][0].where(allowed, -np.inf).softmax(0) for side in ("start", "end"))
        assert row["score"] == pytest.approx((starts[start] * ends[end]).item(), rel=1e-3)
