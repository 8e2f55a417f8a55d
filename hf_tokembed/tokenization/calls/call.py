"""The path of one call, from its options to the core and back.

These are functions, not methods: transformers' `__getattr__` makes each method call on a tokenizer cost about as much
as encoding three words.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from hf_tokembed import _core
from hf_tokembed._compat import batch_encoding, strategies, warn_too_long
from hf_tokembed.errors import about
from hf_tokembed.inputs import as_batch, as_segments
from hf_tokembed.spans.labels import as_answers, as_tags, as_targets, as_token_labels, as_word_labels, classes
from hf_tokembed.spans.records import read_spans, read_word_labels
from hf_tokembed.tokenization.base import BaseTokenizer, plan_key
from hf_tokembed.tokenization.calls.alignment import BatchEncoding, Rows
from hf_tokembed.tokenization.calls.extras import Extras
from hf_tokembed.tokenization.calls.options import FOR_CHATS, LABELLED, PER_CALL, Options, Plan, new_plan
from hf_tokembed.tokenization.calls.outputs import RowList, as_table, as_tensors
from hf_tokembed.tokenization.engine.boundary import Boundary
from hf_tokembed.tokenization.engine.compiled import Compiled

# For an option in LABELLED, the names of the ClassLabel column that it came from.
LabelNames = Mapping[str, Sequence[str] | None]


def encode_rows(
    tokenizer: BaseTokenizer,
    text: Any = None,
    text_pair: Any = None,
    *,
    boundary: Boundary | None = None,
    label_names: LabelNames | None = None,
    in_step: bool = False,
    **options: Any,
) -> _core.Encoded:
    """The core's rows, which know where each token came from. `outputs.flat` reads their columns.

    `boundary` is for a model that counts segments otherwise than the tokenizer does. With `in_step`, row j holds
    window j of each of the `segments`, or its last, so that the rows are linear in the text.
    """
    return _run(tokenizer, text, text_pair, *_apart(options), boundary, label_names, in_step)[2]


def encode_table(
    tokenizer: BaseTokenizer,
    text: Any = None,
    text_pair: Any = None,
    *,
    label_names: LabelNames | None = None,
    types: dict[str, pa.DataType] | None = None,
    **options: Any,
) -> pa.Table:
    _, plan, encoded, _ = _run(tokenizer, text, text_pair, *_apart(options), None, label_names)
    if plan.tensors:
        raise ValueError(f"encode_arrow gives a table, so it cannot honour return_tensors={plan.tensors!r}.")
    return as_table(encoded, plan.columns, types or {})


def call(
    tokenizer: BaseTokenizer, text: Any, pair: Any, options: dict[str, Any], given: dict[str, Any] | None = None
) -> BatchEncoding:
    """Of the options that the caller named, `given` has those of PER_CALL, and `options` the rest."""
    compiled, plan, encoded, batched = _run(tokenizer, text, pair, options, given, None, None)
    if plan.tensors:
        data = as_tensors(encoded, plan.columns, plan.tensors, plan.pads_left)
    elif batched or not plan.unwraps:
        data = encoded.lists(plan.columns, RowList)
    else:
        data = encoded.first_row_lists(plan.columns)
        if "length" in data:
            data["length"] = [data["length"]]
    rows = object.__new__(Rows)  # Its constructor would take a twentieth of a short call.
    rows.tokenizer, rows.compiled, rows.encoded = tokenizer, compiled, encoded
    return batch_encoding(BatchEncoding, data, rows, encoded.sequences(0))


def call_in_full(tokenizer: BaseTokenizer, text: Any, pair: Any, arguments: dict[str, Any]) -> BatchEncoding:
    """A call with spans, labels or targets, or with options that transformers passes by other routes."""
    options = arguments | (arguments.get("tokenizer_kwargs") or {})
    options.pop("tokenizer_kwargs", None)
    target, target_pair = options.pop("text_target", None), options.pop("text_pair_target", None)
    target_length = options.pop("max_target_length", None)
    if not options.get("sanitize_control_tokens"):  # chat templates pass it on every call
        options.pop("sanitize_control_tokens", None)
    has_source = text is not None or options.get("segments") is not None or options.get("messages") is not None
    if not has_source and target is None:
        raise ValueError("You need to specify either `text` or `text_target`.")
    if target is None:
        return call(tokenizer, text, pair, *_apart(options))

    asked = Options.of(options)
    if asked.label_spans is not None or asked.word_labels is not None or asked.train_on is not None:
        raise ValueError(
            "text_target gives the labels column, as label_spans, word_labels and train_on do. Give only one of them."
        )
    # A decoder writes tags as tokens, however the encoder is given them.
    for_target = {"tag_tokens": True, "cut_segment": None, "truncation": asked.truncation}
    if language := options.get("tgt_lang") or getattr(tokenizer, "tgt_lang", None):
        for_target["src_lang"] = language
    if asked.cut_segment is not None:
        for_target["truncation"] = True
    if target_length is not None:
        # Stock settles the strategies before it swaps the length.
        settings = {"padding": asked.padding, "truncation": for_target["truncation"], "max_length": asked.max_length}
        padding, truncation, _ = strategies(tokenizer, verbose=False, **settings)
        for_target |= {"max_length": target_length, "padding": padding, "truncation": truncation}
    if not has_source:
        return call(tokenizer, target, target_pair, *_apart(options | for_target))
    options, given = _apart(options)
    result = call(tokenizer, text, pair, options, given)
    result["labels"] = call(tokenizer, target, target_pair, options | for_target)["input_ids"]
    return result


def _apart(named: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """The options that make a plan, and those that bring data, if any do."""
    options = {name: value for name, value in named.items() if name not in PER_CALL}
    given = {name: value for name, value in named.items() if name in PER_CALL and value is not None}
    if "segments" in given and options.get("return_segment_ids") is None:
        options["return_segment_ids"] = True
    if "messages" in given:  # whose template writes them
        options.setdefault("add_special_tokens", False)
    return options, given or None


def _run(
    tokenizer: BaseTokenizer,
    text: Any,
    pair: Any,
    options: dict[str, Any],
    given: dict[str, Any] | None,
    boundary: Boundary | None,
    label_names: LabelNames | None,
    in_step: bool = False,
) -> tuple[Compiled, Plan, _core.Encoded, bool]:
    """Encode, and also say whether the texts were a batch."""
    compiled, key = plan_key(tokenizer, options, boundary)
    # Comparing a few keys is quicker than hashing one.
    for known, plan in compiled.plans:  # noqa: B007
        if known == key:
            break
    else:
        plan = new_plan(tokenizer, compiled, key)
    compiled = plan.translated or compiled

    extras = ends = None
    if given and not FOR_CHATS.isdisjoint(given):
        if text is not None or pair is not None:
            name = min(given.keys() & FOR_CHATS - {"messages"}, default="messages")
            raise ValueError(
                about("{0} is for chats, which take the place of text. Give {messages} alone.", name, messages=...)
            )
        from hf_tokembed.tokenization.chats.batch import read_chats  # which loads jinja2

        text, extras, plan, batched = read_chats(tokenizer, plan, given)
        given = None
    elif given and "segments" in given:
        if text is not None or pair is not None:
            raise ValueError("segments takes the place of text and text_pair. Give one or the other.")
        text, ends, batched = as_segments(given["segments"], plan.words)
    elif pair is None and not plan.words and ((batched := type(text) is list) or type(text) is str):
        text = text if batched else (text,)
    else:
        text, pair, batched = as_batch(text, pair, plan.words)
    if given is not None:
        extras, plan = _read(tokenizer, given, label_names or {}, compiled, plan, batched)
        extras = extras._replace(segment_ends=ends, in_step=in_step)
    library = compiled.library
    encoded = compiled.engine.encode(text, pair, plan.options, plan.words, extras, library and library.split)

    if encoded.longest > plan.warn_above:
        warn_too_long(tokenizer, encoded.longest)
    return compiled, plan, encoded, batched


def _read(
    tokenizer: BaseTokenizer, given: dict[str, Any], names: LabelNames, compiled: Compiled, plan: Plan, batched: bool
) -> tuple[Extras, Plan]:
    """The spans and labels for the core, and the plan with the columns that they add."""
    rows = {name: value if batched else [value] for name in LABELLED if (value := given.get(name)) is not None}
    for name in rows:
        if name == "word_labels" and not plan.words:
            raise ValueError("word_labels needs is_split_into_words=True. For whole texts, give label_spans.")
        if name != "word_labels" and plan.words:
            raise ValueError(
                f"{name} counts characters of whole texts, so it cannot go with is_split_into_words=True. Give whole "
                "texts."
            )
    if "word_labels" in rows and compiled.lacks_prefix_space:
        raise ValueError(
            about(
                "This tokenizer puts no space before a split word, so a model would learn word_labels on words that "
                "run together. Load it with {add_prefix_space}, or give whole texts and label_spans.",
                add_prefix_space=True,
            )
        )
    label2id = given.get("label2id")
    found: dict[str, Any] = {}
    columns = []
    if "char_spans" in rows:
        declared = [tag.name for tag in compiled.spec.tags]
        found["char_spans"] = as_tags(read_spans("char_spans", rows["char_spans"], names.get("char_spans")), declared)
    if "label_spans" in rows:
        read = read_spans("label_spans", rows["label_spans"], names.get("label_spans"))
        found["label_spans"] = as_token_labels(read, classes(label2id, None), names.get("label_spans"))
        columns.append("labels")
    if "word_labels" in rows:
        read = read_word_labels(rows["word_labels"], names.get("word_labels"))
        found["word_labels"] = as_word_labels(
            read, classes(label2id, names.get("word_labels")), plan.asked.label_all_tokens
        )
        columns.append("labels")
    if "target_spans" in rows:
        label2id = classes(label2id, names.get("target_spans"))
        found["target_spans"] = as_targets(
            read_spans("target_spans", rows["target_spans"], names.get("target_spans")), label2id
        )
        columns += ["target_spans"] if label2id is None else ["target_spans", "span_labels"]
    if "answer_spans" in rows:
        found["answer_spans"] = as_answers(read_spans("answer_spans", rows["answer_spans"]), tokenizer.cls_token_id)
        columns += ["start_positions", "end_positions"]
    return Extras(**found), replace(plan, columns=(*plan.columns, *columns))
