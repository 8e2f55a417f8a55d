"""The chats of a call, as texts and spans for the core."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from hf_tokembed import _core
from hf_tokembed.errors import RowValueError, check_choice
from hf_tokembed.spans.labels import as_tags
from hf_tokembed.spans.records import Ids, Spans, read_spans
from hf_tokembed.tokenization.base import BaseTokenizer, compiled_of
from hf_tokembed.tokenization.calls.extras import Extras
from hf_tokembed.tokenization.calls.options import FOR_CHATS, Plan, Settings
from hf_tokembed.tokenization.calls.outputs import flat, row_starts
from hf_tokembed.tokenization.chats.messages import ChatError, Message, as_chats, read_chat, read_tools, tools_by_chat
from hf_tokembed.tokenization.chats.rendering import Chat, Renderer, Wanted
from hf_tokembed.tokenization.chats.turns import ROLES, SYSTEM
from hf_tokembed.tokenization.engine.compiled import Compiled

_ROLE_IDS = [Ids("", role, role, role, role) for role in sorted(set(ROLES.values()))]


class AsStock(NamedTuple):
    """The `messages` of `apply_chat_template`, which truncates by tokens, and guards only if it `sanitizes`."""

    messages: Any
    sanitizes: bool


class _Chats:
    """Renders any chat of a call, whole or in part."""

    def __init__(self, tokenizer: BaseTokenizer, source: str | None, wanted: Wanted, chats: list[Any], tools: Any):
        self.tokenizer, self.source, self.wanted = tokenizer, source, wanted
        self.chats, self.tools = chats, tools_by_chat(tools, len(chats))
        self._renderers: dict[bool, Renderer] = {}
        if source is None and tokenizer.chat_template is None:
            raise ValueError(
                "This tokenizer has no chat template, so it cannot read messages. Load the tokenizer of a model that "
                "was tuned on chats, or set tokenizer.chat_template."
            )

    def render(self, row: int) -> Chat:
        try:
            self.chats[row], tools = read_chat(self.chats[row]), read_tools(self.tools[row])
            if (tools is None) not in self._renderers:  # A tokenizer may have a second template for tools.
                source = self.tokenizer.get_chat_template(self.source, tools)
                self._renderers[tools is None] = Renderer(self.tokenizer, source, self.wanted, len(self.chats) > 1)
            return self._renderers[tools is None].render(self.chats[row], tools)
        except ChatError as error:
            raise RowValueError(row, error.args[0]) from error.__cause__


def read_chats(tokenizer: BaseTokenizer, plan: Plan, given: Mapping[str, Any]) -> tuple[list[str], Extras, Plan, bool]:
    """The texts, their spans, the plan with the columns that those add, and whether the chats were a batch."""
    for name in (*given.keys() - FOR_CHATS, *["is_split_into_words"] * plan.words):
        raise ValueError(f"{name} cannot go with messages, whose text the chat template writes. Leave it out.")
    compiled, settings, messages = compiled_of(tokenizer), plan.settings, given["messages"]
    guards: Any = "special"
    if as_stock := isinstance(messages, AsStock):
        messages, guards = messages.messages, "control" if messages.sanitizes else None
    if not isinstance(variables := given.get("chat_template_kwargs") or {}, Mapping):
        raise TypeError(f"chat_template_kwargs is {variables!r:.60}. Give a dict of the template's variables.")
    variables = dict(variables)
    for name in sorted(variables.keys() & {"add_generation_prompt", "messages", "tools"}):
        raise ValueError(f"{name} has no effect in chat_template_kwargs. Pass it as an argument of its own.")
    source = variables.pop("chat_template", None)
    reads_tags = guards and compiled.spec.tags and not settings.split_special_tokens
    wanted = Wanted(
        variables,
        add_generation_prompt=bool(given.get("add_generation_prompt")),
        continue_final_message=variables.pop("continue_final_message", False),
        train_on=check_choice("train_on", given.get("train_on"), (None, "assistant", "last")),
        roles="segment_ids" in plan.columns,
        guards=guards,
        on_bad_tags=settings.on_bad_tags if reads_tags else None,
    )
    if wanted.add_generation_prompt and wanted.continue_final_message:
        raise ValueError("add_generation_prompt starts a new message, so it cannot go with continue_final_message.")
    rows, batched = as_chats(messages)
    chats = _Chats(tokenizer, source, wanted, rows, given.get("tools"))
    rendered = [chats.render(row) for row in range(len(rows))]
    if settings.truncation != "do_not_truncate" and not (settings.overflow or as_stock):
        if wanted.add_generation_prompt or wanted.continue_final_message or wanted.train_on == "last":
            settings = settings._replace(truncate_left=True)
            plan = replace(plan, options=_core.Options(settings))
        _drop_exchanges(chats, rendered, compiled, settings)
    if wanted.train_on:
        plan = replace(plan, columns=(*plan.columns, "labels"))
    return [chat.text for chat in rendered], _extras(rendered, compiled, wanted), plan, batched


def _extras(chats: Sequence[Chat], compiled: Compiled, wanted: Wanted) -> Extras:
    found = {"breaks": _spans([[(at, at, 0) for at in chat.breaks] for chat in chats])}
    if wanted.on_bad_tags:
        declared = [tag.name for tag in compiled.spec.tags]
        found["char_spans"] = as_tags(read_spans("char_spans", [chat.tags for chat in chats]), declared)
    if wanted.train_on:
        found["trained_spans"] = _spans([[(start, end, 0) for start, end, _ in chat.answers] for chat in chats])
    if wanted.roles:
        found["role_spans"] = _spans([[(at, at, role) for at, role in chat.roles] for chat in chats])
    return Extras(**found)  # type: ignore[arg-type]


def _spans(rows: list[list[tuple[int, int, int]]]) -> Spans:
    ends = np.cumsum([len(spans) for spans in rows], dtype=np.int64)
    table = np.zeros((ends[-1] if rows else 0, 4), np.int64)
    table[:, :3] = np.fromiter(chain.from_iterable(chain.from_iterable(rows)), np.int64).reshape(-1, 3)
    return Spans(ends, table, [], _ROLE_IDS)


def _drop_exchanges(chats: _Chats, rendered: list[Chat], compiled: Compiled, settings: Settings) -> None:
    """Shorten each chat until it fits or has one exchange left.

    The tokens of the whole chat say how many exchanges must go. That falls short where the template then writes more
    than it did for the rest, as when it shows the last answer's reasoning, or where its turns cannot be found. After a
    second such estimate, a binary search finds the number.
    """
    whole = settings._replace(truncation="do_not_truncate", padding="do_not_pad", byte_offsets=False, aligned=False)
    wanted, library = chats.wanted._replace(train_on=None, roles=False), compiled.library

    def encode(rows: Sequence[int], aligned: bool) -> _core.Encoded:
        some, options = [rendered[row] for row in rows], _core.Options(whole._replace(aligned=aligned, pad_multiple=0))
        texts, extras = [chat.text for chat in some], _extras(some, compiled, wanted)
        try:
            return compiled.engine.encode(texts, None, options, False, extras, library and library.split)
        except RowValueError as error:
            raise error.at(rows[error.row]) from None

    def too_long(rows: Sequence[int]) -> list[int]:
        return np.compress(np.diff(row_starts(encode(rows, False))) > settings.max_length, rows).tolist()

    def to_shorten(rows: Sequence[int]) -> list[int]:
        return too_long([row for row in rows if len(_exchanges(chats.chats[row])) > 1])

    def keep(row: int, messages: list[Message]) -> None:
        chats.chats[row] = messages
        rendered[row] = chats.render(row)

    def search(row: int, messages: list[Message]) -> None:
        first, *later = _exchanges(messages)
        cuts = later[::-1] if settings.truncate_left else later  # from the fewest exchanges to the most

        def overflows(cut: int) -> bool:
            keep(row, messages[:first] + messages[cut:] if settings.truncate_left else messages[:cut])
            return bool(too_long([row]))

        overflows(cuts[bisect_left(cuts, True, 1, key=overflows) - 1])

    rows = to_shorten(range(len(rendered)))
    for _ in range(2):
        if not rows:
            return
        offsets, starts = flat(encode(rows, True), "offset_mapping", np.int32)
        for at, row in enumerate(rows):
            keep(row, _shortened(chats.chats[row], rendered[row], offsets[starts[at] : starts[at + 1], 1], settings))
        rows = to_shorten(rows)
    for row in rows:
        search(row, chats.chats[row])


def _exchanges(messages: list[Message]) -> list[int]:
    """Where each starts: at the first message that is not the system's, and at each user's that follows an answer."""
    roles = [message["role"] for message in messages]
    first = next((at for at, role in enumerate(roles) if ROLES.get(role) != SYSTEM), len(roles))
    starts, is_answered = [first], False
    for at in range(first, len(roles)):
        if roles[at] == "user" and is_answered:
            starts.append(at)
        is_answered = roles[at] == "assistant" or (is_answered and roles[at] != "user")
    return starts


def _shortened(messages: list[Message], chat: Chat, ends: np.ndarray, settings: Settings) -> list[Message]:
    """Without one exchange or more. `ends` has the position at which each token of the rendered chat ends."""
    first, *later = _exchanges(messages)

    def tokens_before(places: Sequence[Sequence[int]]) -> dict[int, int]:
        return {number: int(ends.searchsorted(start, "right")) for start, _, number in reversed(places)}

    if not settings.truncate_left:
        before = tokens_before(chat.turns)
        return messages[: max((at for at in later if before.get(at, 0) <= settings.max_length), default=later[0])]
    # From one question's text to another's, since the first turn may hold the system message.
    before, excess = tokens_before(chat.trace.pieces), len(ends) - settings.max_length
    kept = next((at for at in later if before.get(at, len(ends)) - before.get(first, 0) >= excess), later[-1])
    return messages[:first] + messages[kept:]
