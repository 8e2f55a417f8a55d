"""Renders one chat: once for its text, and once more with marks, which must give the same text.

Where the template does not look at the messages' texts, chats of one shape share those two renderings.
"""

import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from itertools import pairwise
from operator import itemgetter
from typing import Any, Literal, NamedTuple

from hf_tokembed._compat import REASONING_FIELDS, continued_chat, template_data
from hf_tokembed._core import AnyOf, Trace
from hf_tokembed.errors import Message as Problem
from hf_tokembed.errors import RowError
from hf_tokembed.tokenization.base import BaseTokenizer, compiled_of
from hf_tokembed.tokenization.chats import marks
from hf_tokembed.tokenization.chats.blanks import FILLER, Blank, Looked
from hf_tokembed.tokenization.chats.marks import as_piece, mark, replacing, with_marks
from hf_tokembed.tokenization.chats.messages import ChatError, Message, called_names
from hf_tokembed.tokenization.chats.template import Template, any_of, template_of
from hf_tokembed.tokenization.chats.turns import (
    ASSISTANT,
    ROLES,
    SYSTEM,
    TOOL,
    UNTRACEABLE,
    USER,
    Range,
    Turn,
    check_calls,
    find_answers,
    role_changes,
    roles_of,
    shared_start,
    text_before,
    turn_around,
)

_TEXT_FIELDS = ("content", *REASONING_FIELDS)
_EXCHANGE = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
_FIRST_WORD = re.compile(r"[\W_]*[^\W\d_]+(?=.)|.", re.DOTALL)
_REWRITES = f"the chat template rewrites the messages' texts, {UNTRACEABLE}"
_DRAWS = (
    "the chat template gave two different texts for it, as one that draws at random does, so labels, roles and tags "
    "cannot be placed exactly. Make the choice yourself, and give it to the template in chat_template_kwargs."
)

# For each message its role, its text with FILLER inside the outer whitespace, and the names of those two in order.
Shape = tuple[tuple[str, ...], ...]


class Wanted(NamedTuple):
    """What a call asks of its chats."""

    variables: Mapping[str, Any]  # for the template
    add_generation_prompt: bool
    continue_final_message: bool | str
    train_on: str | None
    roles: bool
    # Which tokens stay text inside a message. "control" adds every added token that the template names.
    guards: Literal["special", "control"] | None
    on_bad_tags: str | None  # None leaves markup in the text


@dataclass(slots=True)
class Chat:
    """A rendered chat, with ranges and positions in its text."""

    text: str
    breaks: Sequence[int]
    trace: Trace  # which has no pieces if the marks changed what the template wrote
    tags: Sequence[tuple[int, int, str]] = ()
    answers: Sequence[Turn] = ()
    roles: Sequence[Range] = ()
    turns: Sequence[Turn] = ()


class Habits(NamedTuple):
    """What a template does with a plain chat of two exchanges."""

    needs_parts: bool = False  # it drops content that is a string
    user_header: str = ""
    after_user: str = ""
    before_user: str = ""


@lru_cache(maxsize=32)
def _habits(template: Template, tokens: tuple[tuple[str, Any], ...]) -> Habits:
    for needs_parts in (False, True):
        chat = [each | {"content": as_piece("Hi", at)} for at, each in enumerate(_EXCHANGE * 2)]
        chat = list(map(_in_parts, chat)) if needs_parts else chat
        try:
            trace = template.trace(chat, dict(tokens, tools=None, documents=None, add_generation_prompt=False))
        except Exception:
            continue
        if len(trace.pieces) == len(chat) and "{'type'" not in trace.text:
            question, last = (piece[0] for piece in trace.pieces[2:])
            header = min((start for start, end, _ in trace.passes if start <= question < end), default=question)
            return Habits(
                needs_parts, trace.text[header:question], text_before(trace, last), text_before(trace, question)
            )
    return Habits()


def _in_parts(message: Message) -> Message:
    if isinstance(message.get("content"), str):
        message["content"] = [{"type": "text", "text": message["content"]}]
    return message


class Renderer:
    """For the chats of one call that share a template."""

    def __init__(self, tokenizer: BaseTokenizer, source: str, wanted: Wanted, is_batch: bool) -> None:
        self.template, self.wanted, self.compiled = template_of(source), wanted, compiled_of(tokenizer)
        tokens, spec = template_data(tokenizer.special_tokens_map), self.compiled.spec
        self.habits = habits = _habits(self.template, tuple((name, str(token)) for name, token in tokens.items()))
        added = frozenset(t.content for t in spec.added if t.id not in spec.tag_token_ids and not t.content.isspace())
        # Some vocabularies do not call the tokens that start their turns special.
        starters = _found(any_of(added), habits.before_user) + _found(any_of(added), habits.after_user)[:1]
        special = added & spec.special_contents | frozenset(starters)
        self.special, guarded = any_of(special), special if wanted.guards else frozenset()
        if wanted.guards == "control":
            listed = getattr(tokenizer, "chat_control_tokens", None)
            guarded |= {token for token in added if token in (self.template.literals if listed is None else listed)}
        self.tokenizer, self.guarded = tokenizer, any_of(guarded)
        self.normalized_ids = {t.id for t in spec.added if t.normalized and t.content in guarded}
        self.normalized_ids -= {tokenizer.unk_token_id} - {tokenizer.eos_token_id}
        # An answer's `</think>` is for the template to read.
        self.guarded_in_answers = any_of(guarded - (self.template.keywords - special))
        self.keywords = any_of(self.template.keywords)
        # A text with none of these is one piece, and needs no other mark.
        self.notable = any_of(guarded | self.template.keywords | frozenset("<" if wanted.on_bad_tags else ""))
        # Blanks would only slow a single chat.
        self._shares = is_batch and not (wanted.continue_final_message or self.template.is_random)
        self._outlines: dict[tuple[Shape, bool], Trace | None] = {}
        given = {
            name: value if name in tokens else self._broken(value)
            for name, value in template_data(dict(wanted.variables)).items()
        }
        # Every rendering must show the same time.
        self.variables = {"strftime_now": datetime.now().strftime, "documents": None, **tokens, **given}
        self.variables |= {"tools": None, "add_generation_prompt": wanted.add_generation_prompt}

    def render(self, messages: list[Message], tools: Any) -> Chat:
        wanted, tags = self.wanted, []  # type: ignore[var-annotated]
        variables = self.variables if tools is None else self.variables | {"tools": self._broken(tools)}
        if trace := self._from_outline(messages, variables):
            return self._traced(trace, messages, variables)
        plain, marked = self._marked(messages, tags)
        try:
            output = self.template.render(plain, variables)
            cut = self._continued(plain, variables) if wanted.continue_final_message else None
        except Exception as error:
            raise ChatError(f"the chat template refuses it: {marks.without_marks(str(error))}") from error
        try:
            trace = self.template.trace(marked, variables)
        except Exception:
            trace = marks.read_marks("")
        if trace.text == output.text:
            chat = self._traced(trace, messages, variables)
            chat.tags = _placed(tags, trace) if tags else ()
        else:
            is_forged = _found(self.guarded, trace.text) != _found(self.guarded, output.text)
            if wanted.train_on or wanted.roles or tags or is_forged:
                raise ChatError(_DRAWS if self.template.is_random else _REWRITES)
            chat = Chat(output.text, output.breaks, output)
        return chat if cut is None else _until(chat, cut)

    def _continued(self, messages: list[Message], variables: dict[str, Any]) -> int:
        """Where the text ends if the last message is left open."""
        text = continued_chat(self.template.source, messages, self.wanted.continue_final_message, variables)
        return len(marks.read_marks(text).text)

    def _from_outline(self, messages: list[Message], variables: dict[str, Any]) -> Trace | None:
        """None unless the chat is only roles and ordinary texts, at which the template does not look."""
        if not self._shares or variables["tools"] is not None:
            return None
        shape, pieces, find = [], [], self.notable.find
        for message in messages:
            role, text = message["role"], message.get("content")
            if len(message) != 2 or role not in ROLES or type(text) is not str or find(text, 0):
                return None
            pieces.append(piece := text.strip())
            shape.append((role, replacing(text, piece, FILLER), *message))
        key = tuple(shape), variables["add_generation_prompt"]
        if key not in self._outlines:
            self._outlines[key] = self._outline(key[0], variables)
        outline = self._outlines[key]
        return outline and outline.filled(pieces)

    def _outline(self, shape: Shape, variables: dict[str, Any]) -> Trace | None:
        """The trace of a chat whose texts are blanks."""

        def messages() -> list[Message]:
            chat = []
            for number, (role, text, *names) in enumerate(shape):
                content = Blank(as_piece(text, number), self.template.keywords) if FILLER in text else text
                chat.append(dict.fromkeys(names) | {"role": role, "content": content})
            return list(map(_in_parts, chat)) if self.habits.needs_parts else chat

        try:
            output, trace = self.template.render(messages(), variables), self.template.trace(messages(), variables)
        except (Looked, Exception):
            return None
        return trace if (trace.text, trace.pieces) == (output.text, output.pieces) else None

    # Before the template

    def _marked(self, messages: list[Message], tags: list[tuple[int, str]]) -> tuple[list[Message], list[Message]]:
        """The chat for each of the two renderings. Its tags go to `tags`, as the message's number and their name."""
        plain, marked = list(map(dict.copy, messages)), list(map(dict.copy, messages))
        for number, message in enumerate(messages):
            for name, value in message.items():
                if name == "role" and value in ROLES:
                    continue
                if name not in _TEXT_FIELDS or type(value) is not str:
                    plain[number][name] = marked[number][name] = self._broken(value)
                elif self.notable.find(value, 0):
                    plain[number][name], marked[number][name] = self._marked_text(value, message["role"], number, tags)
                else:  # as most texts are
                    marked[number][name] = as_piece(value, number)
        if self.habits.needs_parts:
            return list(map(_in_parts, plain)), list(map(_in_parts, marked))
        return plain, marked

    def _marked_text(self, text: str, role: str, number: int, tags: list[tuple[int, str]]) -> tuple[str, str]:
        text, spans = self._read_tags(text, number) if self.wanted.on_bad_tags else (text, ())
        breaks = _breaks_in(text, self.guarded_in_answers if role == "assistant" else self.guarded)
        edges = self._piece_edges(text, number, breaks)
        # Tags go inside the outer whitespace, which the template may trim.
        low, high = (edges[0][0], edges[-1][0]) if edges else (0, len(text))
        for start, end, *_, tag in spans:
            edges.append((min(max(start, low), high), mark(marks.TAG, len(tags))))
            edges.append((min(max(end, low), high), mark(marks.TAG_END, len(tags))))
            tags.append((number, tag))
        return with_marks(text, breaks), with_marks(text, sorted(edges + breaks, key=itemgetter(0)))

    def _read_tags(self, text: str, number: int) -> tuple[str, Any]:
        """Alone, so that none reaches past its message."""
        try:
            return self.compiled.engine.read_markup([text], self.wanted.on_bad_tags or "")[0]
        except RowError as error:
            raise ChatError(Problem(f"in message {number}, ", error.problem)) from None

    def _piece_edges(self, text: str, number: int, breaks: list[tuple[int, str]]) -> list[tuple[int, str]]:
        """Marks inside the whitespace and the template's keywords, where they change nothing that it does."""
        edges, start = [], 0
        for end, after in (*self.keywords.find_all(text), (len(text), 0)):
            if breaks and bisect_left(breaks, (end + 1,)) < bisect_left(breaks, (after,)):
                continue
            piece = text[start:end].lstrip()
            if piece:
                edges.append((end - len(piece), mark(marks.PIECE, number)))
                edges.append((end - len(piece) + len(piece.rstrip()), mark(marks.PIECE_END, number)))
            start = after
        return edges

    def _broken(self, value: Any) -> Any:
        """With a mark inside each special token of its strings."""
        if type(value) is str:
            return with_marks(value, _breaks_in(value, self.guarded)) if self.guarded.find(value, 0) else value
        if type(value) is dict:
            return {self._broken(key): self._broken(each) for key, each in value.items()}
        return type(value)(map(self._broken, value)) if type(value) in (list, tuple) else value

    # After it

    def _breaks(self, trace: Trace) -> list[int]:
        """Also in the special tokens that came about as the template joined or rewrote the messages' texts."""
        breaks, at = set(trace.breaks), 0
        while (found := trace.find_in_pieces(self.guarded, at)) and (piece := trace.piece_under(*found)):
            at = min(max(_inside(trace.text, *found), piece[0]), piece[1])
            breaks.add(at)
        if self.normalized_ids:  # Only the tokenizer knows every way to spell those.
            plainly = {"add_special_tokens": False, "char_spans": [], "return_segment_ids": False, "verbose": False}
            row = self.tokenizer(trace.text, return_offsets_mapping=True, **plainly)
            for id, (start, end) in zip(row["input_ids"], row["offset_mapping"], strict=True):
                piece = trace.piece_under(start, end) if id in self.normalized_ids else None
                if piece and breaks.isdisjoint(range(start + 1, end)):
                    breaks.add(min(max((start + end) // 2, piece[0]), piece[1]))
        return sorted(breaks)

    def _traced(self, trace: Trace, messages: list[Message], variables: dict[str, Any]) -> Chat:
        chat, wanted = Chat(trace.text, self._breaks(trace), trace), self.wanted
        if not (wanted.train_on or wanted.roles):
            chat.turns = trace.turns([ROLES.get(each["role"], -1) for each in messages], self.habits.user_header)
            return chat
        roles, generated = roles_of(messages), trace.generated
        chat.turns = turns = trace.turns(roles, self.habits.user_header)
        if wanted.roles or not generated:
            _check_found(trace, turns, roles)
        prompts = {}
        if (ASSISTANT in roles and not generated) or (wanted.roles and wanted.add_generation_prompt):
            prompts = self._prompts(trace, turns, roles, messages, variables)
        answers = [(start, end, 0) for start, end in generated]
        answers = answers or find_answers(trace, turns, roles, prompts, self.special)
        if wanted.roles:
            prompt_start = _prompt_start(trace.text, turns, prompts[USER]) if wanted.add_generation_prompt else None
            chat.roles = role_changes(turns, roles, answers, prompt_start)
        if wanted.train_on:
            _check_written(trace, turns, messages)
            if any(map(called_names, messages)):
                check_calls(trace, answers, messages, self.special)
            chat.answers = _last(answers, turns, roles) if wanted.train_on == "last" else answers
        return chat

    def _prompts(
        self, trace: Trace, turns: list[Turn], roles: list[int], messages: list[Message], variables: dict[str, Any]
    ) -> dict[int, str]:
        """The generation prompt after a user's message, and after a tool's if the chat has one that is answered.

        It is what the template adds to the chat before the first such answer, from where that answer's turn starts.
        """
        prompts, pairs = {}, list(pairwise(roles))
        try:
            for role in {USER, TOOL} & {before for before, after in pairs if after == ASSISTANT}:
                number = pairs.index((role, ASSISTANT)) + 1
                start = next(start for start, _, each in turns if each >= number and roles[each] == ASSISTANT)
                head, prompted = messages[:number], variables | {"add_generation_prompt": True}
                asked = self._from_outline(head, prompted) or self.template.render(self._marked(head, [])[1], prompted)
                tail = text_before(asked, len(asked.text))
                prompts[role] = tail[len(shared_start(tail, text_before(trace, start))) :]
            if (USER, ASSISTANT) in pairs:
                return prompts
            messages = messages[: roles[0] == SYSTEM] + _EXCHANGE  # The system message may choose the prompt.
            trace = self.template.trace(self._marked(messages, [])[1], variables | {"add_generation_prompt": False})
        except Exception as error:
            raise ChatError(f"the chat template gives no generation prompt for it, {UNTRACEABLE}") from error
        roles = roles_of(messages)
        return self._prompts(trace, trace.turns(roles, ""), roles, messages, variables) | prompts


def _prompt_start(text: str, turns: list[Turn], prompt: str) -> int:
    start = len(text) - len(prompt) if prompt and text.endswith(prompt) else turns[-1][1] if turns else 0
    return max(min(start, len(text) - 1), 0)


def _found(strings: AnyOf, text: str) -> list[str]:
    return [text[start:end] for start, end in strings.find_all(text)]


def _inside(text: str, start: int, end: int) -> int:
    """Where to break a special token: after its first word, where most tokenizers part the text anyway."""
    if end - start == 1:
        raise ChatError(f"it holds {text[start]!r}, which is a special token and cannot be made text. Remove it.")
    return start + _FIRST_WORD.match(text[start : end - 1] + " ").end()  # type: ignore[union-attr]


def _breaks_in(text: str, guarded: AnyOf) -> list[tuple[int, str]]:
    breaks, at = [], 0
    while found := guarded.find(text, at):
        breaks.append((at := _inside(text, *found), mark(marks.BREAK)))
    return breaks


def _placed(tags: list[tuple[int, str]], trace: Trace) -> list[tuple[int, int, str]]:
    """A tag of which the template removed one edge, as with earlier reasoning, reaches to that end of its message."""
    spans, starts = [], {}
    firsts = {number: start for start, _, number in reversed(trace.pieces)}
    lasts = {number: end for _, end, number in trace.pieces}
    for at, opens, tag in trace.tag_edges:
        if opens:
            starts[tag] = at
            continue
        if tag not in starts:
            starts[tag] = min(at, firsts.get(tags[tag][0], at))
        spans.append((tag, starts.pop(tag), at))
    for tag, at in starts.items():
        spans.append((tag, at, max(at, lasts.get(tags[tag][0], at))))
    return [(start, end, tags[tag][1]) for tag, start, end in sorted(spans)]


def _check_found(trace: Trace, turns: list[Turn], roles: list[int]) -> None:
    for start, end, number in trace.pieces:
        turn = turn_around(turns, start, end)
        if turn is None or roles[turn[2]] != roles[number]:
            raise ChatError(f"the chat template writes message {number} outside any turn, {UNTRACEABLE}")


def _check_written(trace: Trace, turns: list[Turn], messages: list[Message]) -> None:
    missing = set(range(len(messages))).difference(map(itemgetter(2), turns))
    for number in sorted(missing.difference(map(itemgetter(2), trace.pieces))) if missing else ():
        message = messages[number]
        if message.get("content") and ROLES[message["role"]] != SYSTEM:
            raise ChatError(
                f"the chat template drops message {number}, whose role is {message['role']!r}, so a model would learn "
                "from a chat with a gap. Give that message a role that the template writes, or leave this chat out."
            )


def _last(answers: list[Turn], turns: list[Turn], roles: list[int]) -> list[Turn]:
    last = max((number for _, _, number in turns if roles[number] == ASSISTANT), default=None)
    start = next((start for start, _, number in turns if number == last), None)
    return answers[-1:] if start is None else [answer for answer in answers if answer[1] > start and answer[0] >= start]


def _until(chat: Chat, end: int) -> Chat:
    chat.text, chat.breaks = chat.text[:end], [at for at in chat.breaks if at < end]
    chat.tags = [(min(start, end), min(stop, end), name) for start, stop, name in chat.tags]
    chat.answers = [(min(start, end), min(stop, end), number) for start, stop, number in chat.answers]
    chat.roles = [change for change in chat.roles if change[0] < end]
    return chat
