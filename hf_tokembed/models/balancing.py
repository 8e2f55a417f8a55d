"""The logits processor behind `generate(balanced_tags=True)`."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessor

from hf_tokembed.layers import marks

_ENDS_ANYWHERE = "can end the output while a tag is open"
_REFUSED = {
    "stop_strings": _ENDS_ANYWHERE,
    "stopping_criteria": _ENDS_ANYWHERE,
    "max_time": _ENDS_ANYWHERE,
    "assistant_tokenizer": "means that the assistant has other ids for the tags",
}


class BalancedTags(LogitsProcessor):
    """Only the innermost open tag may close, nothing ends while one is open, and none opens without room to close.

    It keeps nothing from step to step, since beams change places and an assistant's guesses are taken back.
    """

    def __init__(self, tag_ids: Mapping[str, Sequence[int]]) -> None:
        if not tag_ids:
            raise ValueError("balanced_tags=True needs tags, and this model has none. Give from_backbone tags=[...].")
        self.tags = list(tag_ids.values())
        self.limit: int | None = None  # The length by which every tag must be closed.
        self.ends: list[int] = []
        self.checked = False

    @staticmethod
    def refuse(arguments: Mapping[str, Any]) -> None:
        for name, reason in _REFUSED.items():
            if arguments.get(name):
                raise ValueError(f"balanced_tags=True cannot be used with {name}, which {reason}. Leave one out.")

    def start(self, settings: GenerationConfig) -> None:
        """Take the limits of the call. An assistant's later calls have their own, which do not count."""
        if self.limit is None:
            self.refuse(vars(settings))
            self.limit = settings.max_length - (settings.forced_eos_token_id is not None)
            self.ends = (
                [] if settings.eos_token_id is None else torch.as_tensor(settings.eos_token_id).view(-1).tolist()
            )
            if tagged := [end for end in self.ends if any(end in pair for pair in self.tags)]:
                raise ValueError(
                    f"balanced_tags=True cannot be used with eos_token_id={tagged[0]}, which is a tag token and so "
                    f"{_ENDS_ANYWHERE}. Leave one out."
                )

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Any:
        if self.limit is None:
            raise ValueError(
                "balanced_tags=True cannot be used with a custom_generate that has its own length limit. Leave one out."
            )
        input_ids = input_ids.to(scores.device).contiguous()
        tags = marks.constant(self.tags, input_ids)
        depth, closer = _open_tags(input_ids, tags)  # [B, 1] each
        room = self.limit - input_ids.shape[1]
        if not self.checked and (most := int(depth.max())) > max(room, 0):
            raise ValueError(
                f"The prompt leaves {most} tags open, but balanced_tags=True has room to close {max(room, 0)}. "
                "Raise max_new_tokens."
            )
        self.checked = True

        is_open = depth > 0
        banned = torch.zeros_like(scores, dtype=torch.bool)
        banned[:, tags[:, 1]] = True
        banned[:, tags[:, 0]] = depth + 2 > room
        banned[:, self.ends] = is_open
        banned |= is_open & (depth >= room)
        is_closer = torch.arange(scores.shape[1], device=scores.device) == closer
        banned &= ~is_closer
        scores = scores.masked_fill(banned, -torch.inf)
        # Other rules, such as no_repeat_ngram_size, may have ruled out all that is left. Balance comes first.
        stuck = ~(scores > -torch.inf).any(-1, keepdim=True)
        return scores.masked_fill(stuck & torch.where(is_open, is_closer, ~banned), 0)


def _open_tags(input_ids: Tensor, tags: Tensor) -> tuple[Tensor, Tensor]:
    """How many tags each row leaves open, and the closer of the innermost or -1, both [B, 1]."""
    tags = tags[torch.isin(tags[:, 0], input_ids)]
    if not len(tags):
        none = input_ids.new_zeros(len(input_ids), 1)
        return none, none - 1
    counts = marks.count_open_tags(input_ids, torch.ones_like(input_ids, dtype=torch.bool), tags)  # [B, T, L]
    # An opener is still open if its tag's count has not fallen below what it made it.
    still_open = (input_ids[:, None] == tags[:, :1]) & (counts.flip(-1).cummin(-1).values.flip(-1) == counts)
    latest = (still_open * torch.arange(1, input_ids.shape[1] + 1, device=input_ids.device)).amax(-1)  # [B, T]
    depth = counts[..., -1].sum(-1, keepdim=True)
    return depth, torch.where(depth > 0, tags[latest.argmax(-1), 1:], -1)
