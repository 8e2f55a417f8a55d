"""Reads chats and their tools in the forms that users bring, as the plain data that a template may see."""

import json
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
from transformers.utils import get_json_schema

from hf_tokembed._compat import template_data, template_message
from hf_tokembed.inputs import as_list, is_list
from hf_tokembed.loaded import is_column

Message = dict[str, Any]

_SHAPE = '{"role": "user", "content": "Hi"}'


class ChatError(ValueError):
    """A fault in one chat. Whoever has the batch adds the row."""


def as_chats(messages: Any) -> tuple[list[Any], bool]:
    """Each chat, still unread, and whether they were a batch."""
    if isinstance(messages, str | Mapping):
        raise TypeError(f"messages is {messages!r:.60}. Give a list of messages, such as [{_SHAPE}].")
    if isinstance(messages, pa.Array | pa.ChunkedArray):
        return _from_arrow(messages), True
    rows = as_list(messages, "messages")
    batched = not rows or any(is_list(row) for row in rows) or str(rows[0])[:1] == "[" or rows[0] is None
    return (list(rows), True) if batched else ([rows], False)


def tools_by_chat(tools: Any, count: int) -> list[Any]:
    """From one list of tools for all the chats, or one for each."""
    rows = tools[:] if is_column(tools) else tools
    rows = _from_arrow(rows) if isinstance(rows, pa.Array | pa.ChunkedArray) else rows
    if not is_list(rows) or not any(row is None or isinstance(row, str) or is_list(row) for row in rows):
        return [rows] * count
    if len(rows) != count:
        raise ValueError(f"There are {count} chats but {len(rows)} rows of tools. Give one list, or one for each chat.")
    return list(rows)


def read_chat(chat: Any) -> list[Message]:
    chat = _parsed(chat, "the chat")
    if not is_list(chat) or not len(chat):
        raise ChatError(f"the chat is {chat!r:.60}. Give a list of one message or more, such as [{_SHAPE}].")
    return [
        each
        if type(each) is dict and len(each) == 2 and type(each.get("role")) is type(each.get("content")) is str
        else _read_message(each, number)
        for number, each in enumerate(chat)
    ]


def read_tools(tools: Any) -> list[Any] | None:
    tools = _parsed(tools, "its list of tools") if tools is not None and tools != "" else None
    if tools is None:
        return None
    if not is_list(tools) or not all(isinstance(tool, Mapping) or callable(tool) for tool in tools):
        raise ChatError(f"its tools are {tools!r:.60}. Give a list of JSON schemas or functions.")
    return template_data([get_json_schema(tool) if callable(tool) else tool for tool in tools])


def called_names(message: Message) -> list[str]:
    calls = (call.get("function") or call for call in message.get("tool_calls") or ())
    return [str(call.get("name")) for call in calls]


def _read_message(given: Any, number: int) -> Message:
    message = template_message(given)
    if not isinstance(message, dict) or not isinstance(message.get("role"), str):
        raise ChatError(f"message {number} has no role: {given!r:.80}. Write each message as in {_SHAPE}.")
    content = message.get("content", "")
    if isinstance(content, list | tuple):
        message["content"] = "".join(_text_of(part, number) for part in content)
    elif not isinstance(content, str) and (message["role"] != "tool" or not isinstance(content, dict)):
        raise ChatError(f"the content of message {number} is {content!r:.60}. Give a string, or a list of text parts.")
    calls = message.get("tool_calls", ())
    if not isinstance(calls, list | tuple) or not all(isinstance(call, dict) for call in calls):
        raise ChatError(f"the tool_calls of message {number} are {calls!r:.60}. Give a list of dictionaries.")
    return message


def _text_of(part: Any, number: int) -> str:
    text = part.get("text") if isinstance(part, dict) and part.get("type") in ("text", None) else part
    if not isinstance(text, str):
        raise ChatError(
            f"message {number} has a part that is not text: {part!r:.80}. Remove it, or use the model's processor."
        )
    return text


def _parsed(value: Any, what: str) -> Any:
    """A table may hold either as JSON."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (RecursionError, ValueError):
        raise ChatError(f"{what} is the string {value!r:.60}, which is not JSON. Give a list.") from None


def _from_arrow(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    return [_without_nulls(row) for row in column.to_pylist()]


def _without_nulls(value: Any) -> Any:
    """Arrow gives each record the fields of all the others, and a model must not learn to write those."""
    if type(value) is dict:
        return {
            key: each if type(each) is str else _without_nulls(each) for key, each in value.items() if each is not None
        }
    return [_without_nulls(each) for each in value] if type(value) is list else value
