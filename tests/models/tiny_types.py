"""A tiny random model of any type that transformers offers, from its default config, and what a backbone must do."""

import re

import torch
import transformers
from transformers import CONFIG_MAPPING

import hf_tokembed as te

VOCABULARY = 101  # No other size is this one.
MOST_WEIGHTS = 30_000_000
PLAIN = ["a b c d e f", "g h"]
TAGGED = ["a <A> b c </A> d", "<A> e f"]
# The first that has a type builds its checkpoint, so a composite one is saved with all its parts.
TASKS = ("ForImageTextToText", "ForMultimodalLM", "ForSeq2SeqLM", "ForMaskedLM", "ForCausalLM", "")
_DEPTHS = r"(num|n|encoder|decoder)_(hidden_|decoder_|encoder_)?layers?|depth|num_blocks"
_SPECIAL_IDS = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 2}
# Default configs leave these open, though their models need them.
_UNSET = ("head_dim", "num_key_value_heads", "vocab_size", "num_experts_per_tok", "top_k_experts", "n_routed_experts")
_UNSET += ("num_experts", "moe_intermediate_size", "n_shared_experts")
_QSA = {"indexer_n_heads": 2, "indexer_kv_heads": 1, "indexer_head_dim": 16, "indexer_budget": 8}
_QSA |= {"indexer_compress_ratio": 4}
_IMAGE_CODES = {"vocabulary_map": {"<image>": 99, "<|extra_200|>": 98}}
_ROPES = {"rope_parameters": {"full_attention": {"rope_type": "default", "rope_theta": 1e4}}}
# What the rules below get wrong, by model_type, which may be that of a part.
_BY_HAND = {
    **dict.fromkeys(("qwen4_text", "qwen4_exp_text", "qwen4_moe_text"), _QSA),
    **dict.fromkeys(("chameleon", "emu3"), _IMAGE_CODES),
    **{f"molmo{n}": {"adapter_config": {"vision_feature_layer": [1, 0]}} for n in (2, 3)},
    **{f"qwen{n}_thinker": {"vision_start_token_id": 40} for n in ("2_5_omni", "3_omni_moe")},
    "apertus1p5": {
        "image_token_offset": 61,
        "audio_token_offset": 81,
        "vision_config": {"codebook_size": 20},
        "audio_config": {"codebook_dim": 32, "codebook_size": 20},
    },
    "bamba": {"mamba_d_head": "auto", "attn_layer_indices": [1]},
    "cohere_compass_text": _ROPES,
    "dbrx": {"attn_config": {"rope_theta": 1e4, "clip_qkv": 8.0}},
    "deepseek_ocr2": {"text_config": {"mlp_layer_types": ["dense", "sparse"]}},
    "dory": {
        "n_input_layers": 1,
        "n_recurrent_layers": 1,
        "n_output_layers": 1,
        "num_hidden_layers": 3,
        "layer_types": None,
    },
    "dots3_note": {
        "vision_config": {"adapter_in_dim": 32, "adapter_out_dim": 32},
        "audio_config": {"adapter_input_size": 32, "adapter_out_dim": 32},
    },
    "dots3_note_text": {"head_dim": 32},
    "falcon_h1": {"mamba_d_head": "auto", "mamba_d_ssm": 64},
    "gemma3n": {
        "vision_config": {"vocab_offset": 93, "vocab_size": 4},
        "audio_config": {"vocab_offset": 97, "vocab_size": 4},
    },
    "gemma3": {"mm_tokens_per_image": 4, "vision_config": {"image_size": 32, "patch_size": 8}},
    "granite4_vision": {"deepstack_layer_map": [[0, 0]], "downsample_rate": "1/2", "spatial_target_layers": [1]},
    "granitemoehybrid": {"mamba_d_head": "auto", "layer_types": ["linear_attention", "full_attention"]},
    "hrm_text": {"num_layers_per_stack": None},
    "hunyuan_vl_text": {"rope_parameters": {"mrope_section": [2, 2, 2, 2]}},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "kolibri1_1": {"index_layers": None, "kv_source_layers": None, "index_num_heads": 1},
    "layoutlmv3": {"coordinate_size": 6, "shape_size": 4},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "lilt": {"hidden_size": 48},
    "mamba2": {"num_heads": 4},
    "mimo_v2_flash": {"num_key_value_heads": 1, "head_dim": 24},
    "mistral4": {"head_dim": 32},
    "rembert": {"input_embedding_size": 8, "output_embedding_size": 24},
    "mobilebert": {"embedding_size": 16},
    "recurrent_gemma": {"num_hidden_layers": 3},
    "step3p7": {"text_config": {"sliding_window": 4}},
    "t5gemma2_text": {"dropout_rate": 0.0},
    "vibevoice_asr": {"acoustic_tokenizer_chunk_size": 3200},
    "xmod": {"default_language": "en_XX"},
    "zamba": {
        "num_hidden_layers": 4,
        "layers_block_type": ["mamba", "hybrid"] * 2,
        "attention_hidden_size": 64,
        "attention_head_dim": 32,
    },
    "zamba2": {"mamba_headdim": 32, "attention_hidden_size": 64, "attention_head_dim": 32},
    "zaya": {"num_experts_per_tok": 1},
}


def tokenizer():
    """One that fills the table, so that tags make it grow."""
    pieces = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *"abcdefghijklmnopqrstuvwxyz"]
    pieces += [f"piece{id_}" for id_ in range(len(pieces), VOCABULARY)]
    return te.WordPieceTokenizer(pieces, on_bad_tags="keep", model_input_names=["input_ids", "attention_mask"])


def encode(tok, texts, **options):
    return dict(tok(texts, padding=True, return_tensors="pt", **options))


def _sizes(head):
    """Settings by their names, for two attention heads that are `head` wide. The first match counts."""
    return {
        r"(src_|tgt_|decoder_|text_|unpadded_)?vocab_size(_per_layer_input)?": VOCABULARY,
        r"(?!type_).*vocab.*(?<!offset)|codebook_size|num_embeddings": 128,
        "qk_head_dim": 2 * head,
        r".*head_dim|d_kv|d_head|kv_channels|attention_head_size": head,
        "rotary_dim": head // 2,
        r".*(intermediate|ffn|ff|mlp|inner|feed_forward).*_(size|dim)|d_ff|dff|d_inner": 32,
        r".*lora_rank|.*_per_layer_input": 32,
        r".*(hidden|embed|embedding|emb|projection|proj|output)_(size|dim)|d_model|n_embd|d_embed|dim": 2 * head,
        r".*heads|n_head|num_groups|.*experts_per_tok(en)?|moe_topk|moe_k|top_k_experts": 2,
        r".*experts": 4,
        "n_groups?|num_expert_group|topk_group|n_shared_experts|first_k_dense_replace|num_dense_layers": 1,
        "num_kv_shared_layers": 0,
        "base_channels": 32,
        "num_filters": 2,
        "upsample_groups|condition_dim": 2 * head,
        r"max_position_embeddings|n_positions|.*chunk_size|mamba_d_state": 64,
    }


def _shrunk(settings, head):
    depth = next((settings[name] for name in settings if re.fullmatch(_DEPTHS, name) and settings[name]), None)
    by_layer = [name for name, value in settings.items() if isinstance(value, list | tuple) and len(value) == depth]
    # Enough layers to have one of each kind.
    firsts = [settings[name].index(kind) + 1 for name in by_layer for kind in settings[name] if isinstance(kind, str)]
    layers, sizes, small = max([2, *firsts]), _sizes(head), {}
    for name, value in settings.items():
        size = next((size for names, size in sizes.items() if re.fullmatch(names, name)), None)
        value = value[:layers] if name in by_layer else value
        if name == "per_layer_config" and value:
            value = {layer: _shrunk(own, head) for layer, own in value.items() if int(layer) < layers}
        elif isinstance(value, dict) and all(isinstance(key, str) for key in value):
            value = _shrunk(value, head)
        elif name in _SPECIAL_IDS:
            value = _SPECIAL_IDS[name]
        elif isinstance(value, list | tuple) and size and all(type(each) is int for each in value):
            value = [size] * len(value)
        elif (type(value) is int and value > 0) or (value is None and name in _UNSET):
            if re.fullmatch(_DEPTHS, name):
                value = min(value, layers)
            elif re.search("_(id|index)$", name) and value >= VOCABULARY:
                value = VOCABULARY - 1 - len(small) % 60  # Placeholders for images and such, which no text here has.
            elif size is not None:
                value = size
        small[name] = value
    if settings.keys() >= {"head_dim", "qk_nope_head_dim"} and "model_type" not in settings:
        small["head_dim"] = 2 * head  # In one layer's own settings, it is that of both halves.
    return _merged(small, _BY_HAND.get(settings.get("model_type"), {}))


def _merged(settings, changes):
    inner = {name: _merged(settings.get(name) or {}, value) for name, value in changes.items() if type(value) is dict}
    return settings | changes | inner


def auto_class(kind):
    autos = (getattr(transformers, f"AutoModel{task}") for task in TASKS)
    return next((auto for auto in autos if CONFIG_MAPPING[kind] in auto._model_mapping), None)


def read(model, inputs):
    """The logits, or without a head the hidden states."""
    torch.manual_seed(0)  # Some draw noise even when they are evaluated.
    with torch.no_grad():
        outputs = model(**inputs, **_beside_the_text(model.config, inputs["input_ids"]))
    return outputs.get("logits", outputs[0])


def _beside_the_text(config, ids):
    kind = (config.text_config if isinstance(config, te.TokEmbedConfig) else config).model_type
    boxes, patches = {"bbox": torch.zeros(*ids.shape, 4)}, torch.ones(len(ids), 2, 2048)
    needed = {
        "bros": boxes,
        "udop": boxes,
        "idefics": {"image_encoder_embeddings": patches[:, None, :, :32], "image_attention_mask": ids[..., None] > 0},
        "lxmert": {"visual_feats": patches, "visual_pos": patches[..., :4]},
        "vilt": {"image_embeds": patches[..., :32], "pixel_mask": patches[..., 0]},
    }
    return needed.get(kind, {}) | ({"decoder_input_ids": ids[:, :3].clone()} if config.is_encoder_decoder else {})


def tiny_checkpoint(kind, folder):
    """transformers' own model, as it is loaded from the `folder` that it has been saved into."""
    _tiny_model(kind).save_pretrained(folder)
    return auto_class(kind).from_pretrained(folder)


def _tiny_model(kind):
    """The smallest that can be built and reads plain text. Some rotary codes fit only the usual widths of a head."""
    default, failures = CONFIG_MAPPING[kind](), []
    for head in (16, 128, 64):
        try:
            config = type(default)(**_shrunk(default.to_dict(), head))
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
            assert read(model, encode(tokenizer(), PLAIN)).isfinite().all(), "its output is not finite"
        except Exception as error:
            failures.append(error)
            if isinstance(error, MemoryError | ImportError):
                break
        else:
            return model
    raise failures[0]


def head_for(stock):
    if auto_class(stock.config.model_type) is transformers.AutoModelForMaskedLM:
        return te.TokEmbedForMaskedLM
    if auto_class(stock.config.model_type) is transformers.AutoModel:
        return te.TokEmbedModel
    return te.TokEmbedForSeq2SeqLM if stock.config.is_encoder_decoder else te.TokEmbedForCausalLM


def generated(model, inputs, **options):
    settings = {"max_new_tokens": 3, "do_sample": False, "eos_token_id": None, "forced_eos_token_id": None}
    start = {"decoder_start_token_id": 2} if model.config.is_encoder_decoder else {}
    outputs = model.generate(**inputs, **settings, **start, **options, output_logits=True, return_dict_in_generate=True)
    return torch.stack(outputs.logits)


def _generation_fault(model, inputs):
    try:
        torch.testing.assert_close(
            *(generated(model, inputs, use_cache=each) for each in (True, False)), atol=1e-3, rtol=0
        )
    except Exception as error:
        return error
    return None


def check_backbone(stock, head, folder):
    """Assert all that is promised of `head` on the checkpoint `stock`. Returns a fault that `stock` shares, if any."""
    tok = tokenizer()
    model, report = head.from_backbone(stock.name_or_path, tok, tags=["A"], output_loading_info=True)
    assert not report["missing_keys"], f"the checkpoint lacks {report['missing_keys']}"
    plain, tagged = encode(tok, PLAIN), encode(tok, TAGGED)
    expected = read(stock.base_model if stock.can_generate() and head is te.TokEmbedModel else stock, plain)
    torch.testing.assert_close(read(model, plain)[..., : expected.shape[-1]], expected, atol=1e-4, rtol=1e-4)

    with_tags, model.config.use_tags = read(model, tagged), False
    assert with_tags.isfinite().all(), "a tag gives no finite output"
    assert not torch.equal(read(model, tagged), with_tags), "the tag's vector changes nothing"
    model.config.use_tags = True

    model.save_pretrained(folder)
    loaded = head.from_pretrained(folder)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), atol=0, rtol=0)
    torch.testing.assert_close(read(loaded, tagged), with_tags)
    assert len(list(loaded.backbone.parameters())) == len(list(stock.parameters())), "a part is lost"

    if head is not te.TokEmbedModel:
        loaded, report = te.TokEmbedModel.from_pretrained(folder, output_loading_info=True)
        if missing := report["missing_keys"]:  # Without its head, SeamlessM4T has parts for speech as well.
            _, report = transformers.AutoModel.from_pretrained(stock.name_or_path, output_loading_info=True)
            assert len(missing) <= len(report["missing_keys"]), f"TokEmbedModel does not find {min(missing)}"
    reads_text_alone = _beside_the_text(stock.config, plain["input_ids"]).keys() <= {"decoder_input_ids"}
    if reads_text_alone and expected.dim() == 3:  # DPR and the models that speak give nothing for each token.
        vectors = [te.embed(each, tok, TAGGED[:1]).with_format("torch")[0]["embedding"] for each in (model, loaded)]
        torch.testing.assert_close(*vectors)
        prompts = [encode(tok, texts, padding_side="left") for texts in (PLAIN, TAGGED)]
        if model.can_generate() and (fault := _generation_fault(model, prompts[1])):
            if not _generation_fault(stock, prompts[0]):
                raise fault
            return "transformers' own model does not generate the same with a cache as without"
    return None
