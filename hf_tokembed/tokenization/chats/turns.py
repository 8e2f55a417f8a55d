"""From the turns of a rendered chat to their roles, and what the assistant writes."""

import re
from bisect import bisect_left
from collections import Counter
from os.path import commonprefix

from hf_tokembed._core import AnyOf, Trace
from hf_tokembed.tokenization.chats.messages import ChatError, Message, called_names

ROLES = {"system": 0, "developer": 0, "user": 1, "assistant": 2, "tool": 3, "function": 3, "ipython": 3}
SYSTEM, USER, ASSISTANT, TOOL = 0, 1, 2, 3
UNTRACEABLE = (
    "so labels, roles and tags cannot be placed exactly. Give another template, as in "
    'chat_template_kwargs={"chat_template": …}, that writes each message in one pass of a loop over the messages.'
)

Turn = tuple[int, int, int]  # start, end, message
Range = tuple[int, int]


def roles_of(messages: list[Message]) -> list[int]:
    roles = [ROLES.get(message["role"], -1) for message in messages]
    if -1 in roles:
        number = roles.index(-1)
        raise ChatError(f"message {number} has the role {messages[number]['role']!r:.60}. Use one of {list(ROLES)}.")
    return roles


def turn_around(turns: list[Turn], start: int, end: int) -> Turn | None:
    before = bisect_left(turns, (start + 1,))
    return turns[before - 1] if before and end <= turns[before - 1][1] else None


def shared_start(one: str, other: str) -> str:
    return commonprefix([one, other])  # noqa: RUF071


def text_before(trace: Trace, end: int) -> str:
    """What the template wrote between the latest message's text and `end`."""
    latest = trace.piece_under(-1, end)
    return trace.text[latest[1] if latest else 0 : end]


def find_answers(
    trace: Trace, turns: list[Turn], roles: list[int], prompts: dict[int, str], special: AnyOf
) -> list[Turn]:
    """Each of the assistant's turns after its generation prompt, up to and with the token that ends it."""
    text, pieces, answers = trace.text, trace.pieces, []
    for start, end, number in turns:
        if roles[number] != ASSISTANT:
            continue
        first = bisect_left(pieces, (start,))
        content = min(pieces[first][0], end) if first < len(pieces) else end
        if header := prompts.get(roles[number - 1], prompts[USER]).lstrip():
            if (start, end, number) == turns[0]:
                start = max(start, text.rfind(header.partition("\n")[0], start, content))
            start = _after_prompt(text, start, content, header)
        # Some templates end a turn only with the token that starts the next.
        last = text[max(start, end - 64) : end].rstrip()
        if not any(stop == len(last) for _, stop in special.find_all(last)):
            following = special.match(text, end + len(text[end : end + 8]) - len(text[end : end + 8].lstrip()))
            end = following[1] if following else end
        answers.append((min(start, end), end, number))
    return answers


def _after_prompt(text: str, start: int, content: int, prompt: str) -> int:
    header = start + len(text[start:content]) - len(text[start:content].lstrip())
    if text.startswith(prompt, header):
        return header + len(prompt)
    # The prompt may open a block of reasoning that this turn lacks. Then half of a word or a tag is not shared.
    shared = re.sub(r"[^\s>\]:]+\Z", "", shared_start(prompt, text[header:content]))
    return header + len(shared) if shared else start


def check_calls(trace: Trace, answers: list[Turn], messages: list[Message], special: AnyOf) -> None:
    """Each tool call's name must be among what the template wrote for the assistant."""
    pieces, parts = trace.pieces, []
    for start, end, _ in answers:
        for piece in pieces[bisect_left(pieces, (start,)) : bisect_left(pieces, (end,))]:
            parts.append(trace.text[start : piece[0]])
            start = piece[1]
        parts.append(trace.text[start:end])
    written, left, start = " ".join(parts), Counter[str](), 0
    for end, after in (*special.find_all(written), (len(written), 0)):
        left.update(re.findall(r"\w+", written[start:end]))
        start = after
    for number, message in enumerate(messages):
        for name in called_names(message):
            words = re.findall(r"\w+", name)
            left.subtract(words)
            if any(left[word] < 0 for word in words):
                raise ChatError(
                    f"the chat template drops the call to {name!r:.60} in message {number}, so a model would learn to "
                    "say nothing there. Use a template that writes tool calls, write the call in the message's "
                    "content, or leave this chat out."
                )


def role_changes(turns: list[Turn], roles: list[int], answers: list[Turn], prompt_start: int | None) -> list[Range]:
    """Each position at which a role takes over, with that role. The text starts in the system's.

    Generated tokens continue the last role. So an answer with no header takes the character before it.
    """
    headless = {start for start, _, _ in answers}
    changes = [(max(start - (start in headless), 0), roles[number]) for start, _, number in turns]
    return changes if prompt_start is None else [*changes, (prompt_start, ASSISTANT)]
