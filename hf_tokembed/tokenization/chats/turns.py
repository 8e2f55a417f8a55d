"""From the marks in a rendered chat to each message's turn, its role, and what the assistant writes."""

import re
from bisect import bisect_left
from collections import Counter
from os.path import commonprefix

from hf_tokembed.tokenization.chats.marks import NO_MESSAGE, Trace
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
    for number, message in enumerate(messages):
        if message["role"] not in ROLES:
            raise ChatError(f"message {number} has the role {message['role']!r:.60}. Use one of {list(ROLES)}.")
    return [ROLES[message["role"]] for message in messages]


def find_turns(trace: Trace, roles: list[int], user_header: str) -> list[Turn]:
    """In order, and apart. A turn that holds another message, such as a system message, is cut in two around it."""
    outer, inner = _from_passes(trace, roles)
    text, at, taken, passed = trace.text, 0, 0, inner.copy()
    for start, end, number in trace.pieces:
        while at < len(outer) and outer[at][1] < end:
            at += 1
        if at == len(outer) or start < outer[at][0]:  # written outside the loops
            header = text.rfind(user_header, taken, start) if roles[number] == USER else -1
            if roles[number] != ASSISTANT:
                outer.insert(at, (start if header < 0 else header, end, number))
        elif roles[outer[at][2]] != roles[number] and not turn_around(passed, start, end):
            inner.append((start, end, number))
        taken = max(end, outer[at - 1][1] if at else 0)
    # A template may write a system message of its own in its first pass.
    if outer and roles[outer[0][2]] == USER and user_header and trace.pieces:
        outer[0] = (max(outer[0][0], text.rfind(user_header, 0, min(trace.pieces[0][0], outer[0][1]))), *outer[0][1:])
    if not inner:
        return outer
    inner.sort(reverse=True)
    turns: list[Turn] = []
    for start, end, number in outer:
        while inner and inner[-1][1] <= end:
            turns += (start, inner[-1][0], number), inner[-1]
            start = inner.pop()[1]
        turns.append((start, end, number))
    return [turn for turn in turns if turn[0] < turn[1]]


def turn_around(turns: list[Turn], start: int, end: int) -> Turn | None:
    before = bisect_left(turns, (start + 1,))
    return turns[before - 1] if before and end <= turns[before - 1][1] else None


def _from_passes(trace: Trace, roles: list[int]) -> tuple[list[Turn], list[Turn]]:
    """The passes that write a message's turn, and those inside them that write another message."""
    outer: list[Turn] = []
    inner: list[Turn] = []
    for start, end, number, _ in trace.passes:
        is_inner = bool(outer) and start < outer[-1][1]
        if not trace.text[start:end].strip() or (inner and start < inner[-1][1]):
            continue
        if is_inner or number == NO_MESSAGE:
            within = trace.pieces[bisect_left(trace.pieces, (start,)) : bisect_left(trace.pieces, (end,))]
            held = sorted({piece[2] for piece in within})
            speakers = [each for each in held if roles[each] != SYSTEM] or held
            if len({roles[each] for each in speakers}) == 1:
                number = speakers[-1]
            elif not held and not is_inner and outer and outer[-1][1] == start and outer[-1][2] + 1 < len(roles):
                number = outer[-1][2] + 1  # it has no text, as with a tool call
            else:
                continue
        if not is_inner:
            outer.append((start, end, number))
        elif roles[number] != roles[outer[-1][2]]:
            inner.append((start, end, number))
    return outer, inner


def shared_start(one: str, other: str) -> str:
    return commonprefix([one, other])  # noqa: RUF071


def text_before(trace: Trace, end: int) -> str:
    """What the template wrote between the latest message's text and `end`."""
    earlier = bisect_left(trace.pieces, (end,))
    return trace.text[trace.pieces[earlier - 1][1] if earlier else 0 : end]


def find_answers(
    trace: Trace, turns: list[Turn], roles: list[int], prompts: dict[int, str], special: re.Pattern[str]
) -> list[Turn]:
    """Each of the assistant's turns after its generation prompt, up to and with the token that ends it."""
    text, answers = trace.text, []
    for start, end, number in turns:
        if roles[number] != ASSISTANT:
            continue
        first = bisect_left(trace.pieces, (start,))
        content = min(trace.pieces[first][0], end) if first < len(trace.pieces) else end
        if header := prompts.get(roles[number - 1], prompts[USER]).lstrip():
            if (start, end, number) == turns[0]:
                start = max(start, text.rfind(header.partition("\n")[0], start, content))
            start = _after_prompt(text, start, content, header)
        # Some templates end a turn only with the token that starts the next.
        last = text[max(start, end - 64) : end].rstrip()
        if not any(found.end() == len(last) for found in special.finditer(last)):
            following = special.match(text, end + len(text[end : end + 8]) - len(text[end : end + 8].lstrip()))
            end = following.end() if following else end
        answers.append((min(start, end), end, number))
    return answers


def _after_prompt(text: str, start: int, content: int, prompt: str) -> int:
    header = start + len(text[start:content]) - len(text[start:content].lstrip())
    if text.startswith(prompt, header):
        return header + len(prompt)
    # The prompt may open a block of reasoning that this turn lacks. Then half of a word or a tag is not shared.
    shared = re.sub(r"[^\s>\]:]+\Z", "", shared_start(prompt, text[header:content]))
    return header + len(shared) if shared else start


def check_calls(trace: Trace, answers: list[Turn], messages: list[Message], special: re.Pattern[str]) -> None:
    """Each tool call's name must be among what the template wrote for the assistant."""
    parts = []
    for start, end, _ in answers:
        for piece in trace.pieces[bisect_left(trace.pieces, (start,)) : bisect_left(trace.pieces, (end,))]:
            parts.append(trace.text[start : piece[0]])
            start = piece[1]
        parts.append(trace.text[start:end])
    written, left = special.sub(" ", " ".join(parts)), Counter[str]()
    left.update(re.findall(r"\w+", written))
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
