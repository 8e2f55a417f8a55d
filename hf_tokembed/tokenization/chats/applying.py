"""`apply_chat_template`, where it gives more than transformers' own can."""

from typing import Any

from transformers import BatchEncoding

from hf_tokembed.spans.records import IGNORED
from hf_tokembed.tokenization.base import BaseTokenizer
from hf_tokembed.tokenization.calls.call import call_in_full
from hf_tokembed.tokenization.chats.batch import AsStock

_PASSED_ON = ["padding", "truncation", "max_length", "return_tensors", "return_segment_ids"]
_PASSED_ON += ["tools", "add_generation_prompt"]


def apply_with_spans(tokenizer: BaseTokenizer, conversation: Any, arguments: dict[str, Any]) -> Any:
    """The result for the `arguments` that were given by name, or None if they ask for no masks, roles or sanitizing."""
    options = dict(arguments.pop("tokenizer_kwargs", None) or {})
    options |= {name: arguments.pop(name) for name in _PASSED_ON if name in arguments}
    tokenizes, as_dict = arguments.pop("tokenize", True), arguments.pop("return_dict", True)
    masks = arguments.pop("return_assistant_tokens_mask", False)
    sanitizes = arguments.pop("sanitize_control_tokens", None)
    if (masks and not (tokenizes and as_dict)) or (sanitizes and not tokenizes):
        raise ValueError(
            "return_assistant_tokens_mask=True and sanitize_control_tokens=True need tokenize=True, "
            "and the first needs return_dict=True."
        )
    sanitizes = getattr(tokenizer, "sanitize_control_tokens", False) if sanitizes is None else sanitizes
    roles = tokenizer.return_segment_ids if options.get("return_segment_ids") is None else options["return_segment_ids"]
    if not (tokenizes and (masks or sanitizes or (roles and as_dict))):
        return None
    options["messages"] = AsStock(conversation, bool(sanitizes))
    options |= {"chat_template_kwargs": arguments, "return_segment_ids": bool(roles and as_dict)}
    result = call_in_full(
        tokenizer, None, None, {"truncation": False, "train_on": "assistant" if masks else None} | options
    )
    return result["input_ids"] if not as_dict else _with_masks(result) if masks else result


def _with_masks(result: BatchEncoding) -> BatchEncoding:
    def masked(labels: Any) -> Any:
        if isinstance(labels, list):
            return [int(each != IGNORED) if type(each) is int else masked(each) for each in labels]
        if labels.dtype == object:  # an array of rows that differ in length
            labels[:] = [masked(row) for row in labels]
            return labels
        return (labels != IGNORED) * 1

    result["assistant_masks"] = masked(result.pop("labels"))
    return result
