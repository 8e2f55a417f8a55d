"""A tiny random model of any type that transformers offers, made by shrinking the type's default config."""

import re

import torch
import transformers
from transformers import CONFIG_MAPPING

VOCABULARY = 101  # No other size is this one.
MOST_WEIGHTS = 30_000_000
# The first that has a type builds its checkpoint, so a composite one is saved with all its parts.
TASKS = ("ForImageTextToText", "ForMultimodalLM", "ForSeq2SeqLM", "ForMaskedLM", "ForCausalLM", "")
_DEPTHS = r"(num|n|encoder|decoder)_(hidden_|decoder_|encoder_)?layers?|depth|num_blocks"
_SPECIAL_IDS = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 2}
_BY_HAND = {}


def _sizes(head):
    """Settings by their names, for two attention heads that are `head` wide. The first match counts."""
    return {
        r"(src_|tgt_|decoder_|text_|unpadded_)?vocab_size(_per_layer_input)?": VOCABULARY,
        r"(?!type_).*vocab.*(?<!offset)|codebook_size|num_embeddings": 128,
        "qk_head_dim": 2 * head,
        r".*head_dim|d_kv|d_head|kv_channels|attention_head_size": head,
        "rotary_dim": head // 2,
        r".*(intermediate|ffn|ff|mlp|inner|feed_forward).*_(size|dim)|d_ff|dff|d_inner|.*lora_rank|.*_per_layer_input": 32,
        r".*(hidden|embed|embedding|emb|projection|proj|output)_(size|dim)|d_model|n_embd|d_embed|dim": 2 * head,
        r".*heads|n_head|n_group|.*experts_per_tok|moe_topk|moe_k|top_k_experts": 2,
        r".*experts(?<!shared_experts)": 4,
        "topk_group|first_k_dense_replace|num_dense_layers": 1,
        "num_kv_shared_layers": 0,
        r"max_position_embeddings|n_positions|.*chunk_size|mamba_d_state": 64,
    }


def _shrunk(settings, head):
    depth = next((settings[name] for name in settings if re.fullmatch(_DEPTHS, name) and settings[name]), None)
    by_layer = [name for name, value in settings.items() if isinstance(value, list | tuple) and len(value) == depth]
    # Enough layers to have one of each kind.
    firsts = [settings[name].index(kind) + 1 for name in by_layer for kind in settings[name] if isinstance(kind, str)]
    layers, small = max([2, *firsts]), {}
    for name, value in settings.items():
        if name == "per_layer_config":
            continue
        if isinstance(value, dict):
            value = _shrunk(value, head) if all(isinstance(key, str) for key in value) else value
        elif name in _SPECIAL_IDS:
            value = _SPECIAL_IDS[name]
        elif name in by_layer:
            value = value[:layers]
        elif type(value) is int and value > 0:
            if re.fullmatch(_DEPTHS, name):
                value = min(value, layers)
            elif re.search("_(id|index)$", name) and value >= VOCABULARY:
                value = VOCABULARY - 1 - len(small) % 60  # Placeholders for images and such, which no text here has.
            else:
                value = next((size for names, size in _sizes(head).items() if re.fullmatch(names, name)), value)
        small[name] = value
    return small


def _merged(settings, changes):
    inner = {name: _merged(settings.get(name) or {}, value) for name, value in changes.items() if type(value) is dict}
    return settings | changes | inner


def default_config(kind):
    return CONFIG_MAPPING[kind](**_BY_HAND.get(kind, {}))


def auto_class(kind):
    autos = (getattr(transformers, f"AutoModel{task}") for task in TASKS)
    return next((auto for auto in autos if CONFIG_MAPPING[kind] in auto._model_mapping), None)


def read(model, inputs, **options):
    """The logits, or without a head the hidden states."""
    if model.config.is_encoder_decoder:
        options["decoder_input_ids"] = inputs["input_ids"][:, :3].contiguous()
    with torch.no_grad():
        outputs = model(**inputs, **options)
    return outputs["logits" if "logits" in outputs else "last_hidden_state"]


def tiny_model(kind, trial=lambda model: None):
    """The smallest that can be built and passes `trial`. Some rotary codes fit only the usual widths of a head."""
    default, failures = default_config(kind), []
    for head in (16, 128, 64):
        try:
            config = type(default)(**_merged(_shrunk(default.to_dict(), head), _BY_HAND.get(kind, {})))
            with torch.device("meta"):
                weights = auto_class(kind).from_config(config).num_parameters()
            if weights > MOST_WEIGHTS:
                raise MemoryError(f"it still has {weights:,} weights")
            torch.manual_seed(0)
            model = auto_class(kind).from_config(config, dtype=torch.float32).eval()
            with torch.no_grad():  # Weights that start at zero would hide a lost one, or all that goes through them.
                for weight in model.parameters():
                    if weight.is_floating_point():
                        weight += 0.05 * torch.randn_like(weight)
            trial(model)
        except Exception as error:
            failures.append(error)
            if isinstance(error, MemoryError | ImportError):
                break
        else:
            return model
    raise failures[0]
