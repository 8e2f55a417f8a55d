"""Reads chats and their tools in the forms that users bring, as the plain data that a template may see."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from transformers.utils import get_json_schema

from hf_tokembed._compat import REASONING_FIELDS, template_data, template_message
from hf_tokembed.inputs import as_list, is_list
from hf_tokembed.loaded import is_column

Message = dict[str, Any]

_TOOL_FIELDS = ("tool_calls", "tool_responses", "tools", "function_call")
_SHAPE = '{"role": "user", "content": "Hi"}'
_FUNCTION = '{"name": "add", "arguments": {"a": 1}}'
_CALL = f'{{"function": {_FUNCTION}}}'


class ChatError(ValueError):
    """A fault in one chat. Whoever has the batch adds the row."""


class Shown(list[Any]):
    """A dataset's column that is already Python values, with its type in Arrow if that is known."""

    def __init__(self, values: Iterable[Any], stored: pa.DataType | None) -> None:
        super().__init__(values)
        self.stored = stored


def as_chats(messages: Any) -> tuple[list[Any], bool]:
    """Each chat, still unread, and whether they were a batch."""
    if isinstance(messages, str | Mapping) or hasattr(messages, "columns") or not isinstance(messages, Iterable):
        raise TypeError(f"messages is {messages!r:.60}. Give a list of messages, such as [{_SHAPE}].")
    if isinstance(messages, pa.Array | pa.ChunkedArray | Shown):
        return _from_table(messages), True
    rows = as_list(messages, "messages")
    batched = not rows or any(is_list(row) for row in rows) or str(rows[0])[:1] == "[" or rows[0] is None
    return (list(rows), True) if batched else ([rows], False)


def tools_by_chat(tools: Any, count: int) -> list[Any]:
    """From one list of tools for all the chats, or one for each."""
    rows = tools[:] if is_column(tools) else tools
    if isinstance(rows, pa.Array | pa.ChunkedArray | Shown):
        rows = _from_table(rows)
    elif not is_list(rows) or not any(row is None or isinstance(row, str) or is_list(row) for row in rows):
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
    schemas = [get_json_schema(tool) if callable(tool) else tool for tool in tools]
    _check_plain(schemas, "a tool")
    return template_data(schemas)


def called_names(message: Message) -> list[str]:
    """Those in `tool_calls`, and that of the single call which older chats have as `function_call`."""
    calls = [call.get("function") or call for call in message.get("tool_calls") or ()]
    if single := message.get("function_call"):
        calls.append(single)
    return [str(call.get("name")) for call in calls]


def _read_message(given: Any, number: int) -> Message:
    if isinstance(given, Mapping):
        if isinstance(parts := given.get("content"), np.ndarray):  # as pandas holds a list
            given = {**given, "content": parts.tolist()}
        _check_plain([given.get(name) for name in ("content", *_TOOL_FIELDS, *REASONING_FIELDS)], f"message {number}")
    message = template_message(given)
    if not isinstance(message, dict) or not isinstance(message.get("role"), str):
        raise ChatError(f"message {number} has no role: {given!r:.80}. Write each message as in {_SHAPE}.")
    # Many templates would write an empty turn. Tool calls, results and reasoning may stand in for the content.
    if "content" not in message and not any(message.get(name) for name in (*_TOOL_FIELDS, *REASONING_FIELDS)):
        raise ChatError(f"message {number} has no content: {given!r:.80}. Write each message as in {_SHAPE}.")
    content = message.get("content", "")
    if isinstance(content, list | tuple):
        message["content"] = "".join(_text_of(part, number) for part in content)
    elif not isinstance(content, str) and (message["role"] != "tool" or not isinstance(content, dict)):
        raise ChatError(f"the content of message {number} is {content!r:.60}. Give a string, or a list of text parts.")
    calls = message.get("tool_calls", ())
    if not isinstance(calls, list | tuple) or not all(
        isinstance(call, dict) and isinstance(call.get("function") or call, dict) for call in calls
    ):
        raise ChatError(f"the tool_calls of message {number} are {calls!r:.60}. Give a list such as [{_CALL}].")
    if not isinstance(single := message.get("function_call") or {}, dict):
        raise ChatError(f"the function_call of message {number} is {single!r:.60}. Give one such as {_FUNCTION}.")
    return message


def _check_plain(value: Any, where: str) -> None:
    """transformers shows a template any other object as its type's name, and a model would learn to write that."""
    if isinstance(value, list | tuple | Mapping):
        for each in value.values() if isinstance(value, Mapping) else value:
            if type(each) is not str and each is not None:
                _check_plain(each, where)
    elif not isinstance(value, str) and isinstance(template_data(value), str):
        raise ChatError(f"{where} holds {value!r:.60}. Convert it to a string, a number, a list or a dict.")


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


def _from_table(column: pa.Array | pa.ChunkedArray | Shown) -> list[Any]:
    if isinstance(column, Shown):
        return _as_written(list(column), _json_fields(column.stored), str)
    rows, chunks = column.to_pylist(), getattr(column, "chunks", [column])
    return rows if all(map(_is_as_written, chunks)) else _as_written(rows, _json_fields(column.type), _loaded)


def _is_as_written(values: Any) -> bool:
    if values.null_count or isinstance(values.type, pa.BaseExtensionType):
        return False
    if pa.types.is_struct(values.type):
        return all(map(_is_as_written, values.flatten()))
    return not hasattr(values, "flatten") or (not pa.types.is_map(values.type) and _is_as_written(values.flatten()))


def _json_fields(kind: Any) -> dict[str, Any] | None:
    """None for JSON or lists of it, and for records the same answer for each field."""
    if isinstance(kind, pa.JsonType):
        return None
    if isinstance(kind, pa.StructType):
        return {field.name: _json_fields(field.type) for field in kind}
    return _json_fields(kind.value_type) if hasattr(kind, "value_type") else {}


def _as_written(value: Any, fields: dict[str, Any] | None, read_json: Callable[[str], Any]) -> Any:
    """Arrow gives each record the fields of all the others, and a model must not learn to write those.

    A null inside JSON was written so, and stays.
    """
    if type(value) is list:
        return [_as_written(each, fields, read_json) for each in value]
    if fields is None:
        return read_json(value) if type(value) is str else value
    if type(value) is not dict:
        return value
    return {key: _as_written(each, fields.get(key, {}), read_json) for key, each in value.items() if each is not None}


def _loaded(text: str) -> Any:
    try:
        return json.loads(text)
    except (RecursionError, ValueError):
        return text  # for whoever reads it to refuse, with its row
