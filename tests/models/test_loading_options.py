"""What `from_pretrained` and the stock class do with an argument or a wrapper, ours does too, or refuses by name."""

import json
import sys

import bitsandbytes
import pytest
import torch
import transformers
from peft import LoraConfig, PrefixTuningConfig, PromptEncoderConfig, PromptTuningConfig, get_peft_model
from tiny_models import ALL_HEADS, PLAIN, TAGGED, encode, letters, needs_later_torch, word_pieces
from transformers import BitsAndBytesConfig

import hf_tokembed as te
from hf_tokembed.grow import table_size

Classifier = te.TokEmbedForSequenceClassification
needs_onnxruntime = pytest.mark.skipif(sys.version_info >= (3, 15), reason="onnxruntime has no build for this Python")


def tag_rows(model, name):
    tables = filter(None, (model.get_input_embeddings(), model.get_output_embeddings()))
    return torch.stack([table.weight[model.config.tag_ids[name]] for table in tables])


@pytest.mark.parametrize("spare_rows", [0, 9])
def test_a_tags_first_row_depends_only_on_the_checkpoint_and_its_name(checkpoint, tmp_path, spare_rows):
    stock = transformers.AutoModelForCausalLM.from_pretrained(checkpoint("llama", "CausalLM"))
    stock.resize_token_embeddings(31 + spare_rows)
    stock.save_pretrained(tmp_path)
    first = te.TokEmbedForCausalLM.from_backbone(tmp_path, letters(), tags=["A", "B"])
    tok = word_pieces("C")
    second = te.TokEmbedForCausalLM.from_backbone(tmp_path, tok, tags=["B"])
    tok.add_tags(["A"], model=second)
    for name in "AB":
        torch.testing.assert_close(tag_rows(first, name), tag_rows(second, name))
    assert not torch.allclose(tag_rows(first, "A"), tag_rows(second, "C"), atol=0.05)


@pytest.mark.parametrize(
    ("family", "head", "parts"),
    [
        ("llama", "CausalLM", {"model": "disk", "lm_head": "disk"}),
        ("gpt2", "CausalLM", {"transformer": "disk", "lm_head": "disk"}),
        ("bert", "MaskedLM", {"bert": "disk", "cls": "disk"}),
        ("bert", "Model", {"embeddings": "disk", "encoder": "cpu", "pooler": "cpu"}),
        ("t5", "Seq2SeqLM", {"shared": "disk", "encoder": "disk", "decoder": "disk", "lm_head": "disk"}),
    ],
)
def test_a_table_on_disk_grows_runs_generates_and_saves(checkpoint, tok, tmp_path, family, head, parts):
    kind, folder = ALL_HEADS[head].ours, checkpoint(family, head)
    whole = kind.from_backbone(folder, tok, tags=["A", "B"])
    model = kind.from_backbone(folder, tok, tags=["A", "B"], device_map=parts, offload_folder=tmp_path / "a")
    assert all(model.get_submodule(key) for key in model.hf_device_map)
    model.save_pretrained(tmp_path / "saved")
    placed = {"embedding": "disk", "backbone": "disk"}
    loaded = kind.from_pretrained(tmp_path / "saved", device_map=placed, offload_folder=tmp_path / "b")
    inputs = encode(tok, TAGGED, padding_side="left")
    labels = {"labels": inputs.input_ids} if head == "Seq2SeqLM" else {}
    for each in (model, loaded):
        assert each.get_input_embeddings().weight.is_meta
        with torch.no_grad():
            torch.testing.assert_close(each(**inputs, **labels)[0], whole(**inputs, **labels)[0])
        vectors = (te.embed(one, tok, TAGGED, by="tag").with_format("torch")[:]["embedding"] for one in (each, whole))
        torch.testing.assert_close(*vectors)
        if whole.can_generate():
            assert torch.equal(each.generate(**inputs, max_new_tokens=4), whole.generate(**inputs, max_new_tokens=4))


def test_the_layer_alone_runs_from_disk(tok, tmp_path):
    model = te.TokEmbedModel(te.TokEmbedConfig.for_tokenizer(tok, embedding_dim=4, tags=["A", "B"]))
    model.save_pretrained(tmp_path)
    loaded = te.TokEmbedModel.from_pretrained(tmp_path, device_map={"embedding": "disk"}, offload_folder=tmp_path)
    assert torch.equal(loaded(**encode(tok, TAGGED))[0], model(**encode(tok, TAGGED))[0])


@pytest.mark.parametrize("pool_tags", [None, ["A"]])
def test_a_four_bit_model_trains_an_adapter_merges_and_saves(checkpoint, tok, tmp_path, pool_tags):
    folder = checkpoint("bert", "SequenceClassification", hidden_size=64, intermediate_size=64)
    four_bits = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", llm_int8_skip_modules=["classifier"])
    model = Classifier.from_backbone(folder, tok, tags=["A", "B"], pool_tags=pool_tags, quantization_config=four_bits)
    stock = transformers.AutoModelForSequenceClassification.from_pretrained(folder, quantization_config=four_bits)
    for name in ("is_loaded_in_4bit", "is_quantized", "quantization_method"):
        assert getattr(model, name) == getattr(stock, name)
    assert type(model.hf_quantizer) is type(stock.hf_quantizer)
    assert torch.equal(*(each.bert.encoder.layer[0].output.dense.weight.data for each in (model.backbone, stock)))
    inputs = encode(tok, TAGGED)

    adapted = get_peft_model(model, LoraConfig(task_type="SEQ_CLS", target_modules=["query"])).train()
    assert type(model.backbone.bert.encoder.layer[0].attention.self.query).__name__ == "Linear4bit"
    adapted(**inputs, labels=torch.tensor([0, 1])).loss.backward()
    torch.optim.SGD(adapted.parameters(), lr=0.1).step()
    merged = adapted.merge_and_unload().eval()
    assert isinstance(merged.backbone.bert.encoder.layer[0].attention.self.query, bitsandbytes.nn.Linear4bit)
    merged.save_pretrained(tmp_path)
    with torch.no_grad():
        torch.testing.assert_close(Classifier.from_pretrained(tmp_path)(**inputs).logits, merged(**inputs).logits)


@pytest.mark.parametrize("method", [PromptTuningConfig, PromptEncoderConfig, PrefixTuningConfig])
def test_prompt_learning_is_refused_unless_the_layer_adds_nothing(checkpoint, build, tok, method):
    adapter = method(task_type="CAUSAL_LM", num_virtual_tokens=2)
    with pytest.raises(ValueError, match="prompt tuning, P-tuning and prefix tuning bypass"):
        get_peft_model(build("llama", "CausalLM"), adapter)
    plain = build("llama", "CausalLM", use_tags=False, max_segments=0)
    models, inputs = [], encode(tok, TAGGED, padding_side="left", return_token_type_ids=False)
    for base in (plain, plain.backbone):
        torch.manual_seed(0)
        models.append(get_peft_model(base, adapter).eval())
    torch.testing.assert_close(*(model(**inputs).logits for model in models))
    assert torch.equal(*(model.generate(**inputs, max_new_tokens=3) for model in models))


@needs_later_torch
@needs_onnxruntime
def test_a_pool_tags_classifier_gives_the_same_logits_in_onnxruntime(checkpoint, tok):
    model = Classifier.from_backbone(
        checkpoint("bert", num_hidden_layers=1), tok, tags=["A", "B"], pool_tags=["A", "B"]
    )
    assert_same_in_onnxruntime(model, encode(tok, TAGGED), encode(tok, [*TAGGED, "<A> a </A> b <A> c d e f g h </A>"]))


@needs_later_torch
@needs_onnxruntime
def test_a_span_classifier_with_tag_spans_gives_the_same_logits_in_onnxruntime(checkpoint):
    tok = word_pieces("A", "B")
    tok.tag_tokens = False
    model = te.TokEmbedForSpanClassification.from_backbone(checkpoint("bert", num_hidden_layers=1), tok)
    first = {**encode(tok, TAGGED), "target_spans": torch.tensor([[[1, 3], [2, 3]]] * 2)}
    texts = [*TAGGED, "<A> a </A> <B> b </B> <A> c d e f g h </A>"]
    second = {**encode(tok, texts), "target_spans": torch.tensor([[[1, 2], [0, 3], [-1, -1]]] * 3)}
    assert_same_in_onnxruntime(model, first, second)


def assert_same_in_onnxruntime(model, example, other):
    import onnxruntime

    free = {name: {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC} for name in example}
    program = torch.onnx.export(model, (), kwargs=dict(example), dynamic_shapes=free, dynamo=True, verbose=False)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString(), providers=["CPUExecutionProvider"])
    for inputs in (example, other):
        found = session.run(None, {name: value.numpy() for name, value in inputs.items()})[0]
        torch.testing.assert_close(torch.from_numpy(found), model(**inputs).logits)


@pytest.mark.parametrize("make", [letters, word_pieces])
@pytest.mark.parametrize("pooled", ["A", "e1"])
def test_from_backbone_takes_our_folders_with_their_layer(build, tok, tmp_path, make, pooled):
    masked = build("bert", "MaskedLM", scale=2.0)
    masked.save_pretrained(tmp_path)
    fresh = make()
    model = Classifier.from_backbone(tmp_path, fresh, tags=["e1"], pool_tags=[pooled], num_labels=3)
    assert model.config.tag_ids == {"A": [31, 32], "B": [33, 34], "e1": [35, 36]}
    inputs = encode(fresh, TAGGED)
    assert torch.equal(model.base_model(**inputs)[0], masked.base_model(**encode(tok, TAGGED))[0])
    inputs = encode(fresh, "<e1> a </e1> <A> b </A>")
    assert model(**inputs).logits.shape == (1, 3)
    model.save_pretrained(tmp_path)
    assert torch.equal(Classifier.from_backbone(tmp_path, fresh)(**inputs).logits, model(**inputs).logits)


def test_our_folder_takes_the_tokenizers_pad_token_as_a_stock_folder_does(checkpoint, tok, tmp_path):
    te.TokEmbedForCausalLM.from_backbone(checkpoint("gpt2", "CausalLM"), tok).save_pretrained(tmp_path)
    tok.pad_token = "[MASK]"
    model = Classifier.from_backbone(tmp_path, tok)
    torch.testing.assert_close(model(**encode(tok, PLAIN)).logits[1], model(**encode(tok, PLAIN[1])).logits[0])


def test_our_folder_refuses_a_tokenizer_with_other_tags_and_advises_what_works(build, tmp_path):
    build("bert", "MaskedLM").save_pretrained(tmp_path)
    tok = word_pieces("B")
    with pytest.raises(ValueError, match=r"'A': \[31, 32\]"):
        Classifier.from_backbone(tmp_path, tok)
    assert list(tok.tag_ids) == ["B"]
    with pytest.raises(ValueError, match=r"from_backbone or for_tokenizer tags=\['e1'\]"):
        Classifier.from_pretrained(tmp_path, pool_tags=["e1"])


def test_a_loading_report_and_a_config_from_elsewhere(checkpoint, tok, tmp_path):
    settings = json.loads((checkpoint("bert") / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(settings | {"hidden_dropout_prob": 0.3}))
    model, report = Classifier.from_backbone(checkpoint("bert"), tok, config=str(tmp_path), output_loading_info=True)
    assert set(report["missing_keys"]) == {"classifier.weight", "classifier.bias"}
    assert model.backbone.dropout.p == 0.3


@pytest.mark.parametrize("experts", [None, "eager", "grouped_mm"])
def test_a_mixture_of_experts_keeps_its_implementation_and_survives_a_save(checkpoint, tok, tmp_path, experts):
    folder = checkpoint("mixtral", "CausalLM", num_key_value_heads=2, num_local_experts=2)
    options = {"experts_implementation": experts} if experts else {}
    stock = transformers.AutoModelForCausalLM.from_pretrained(folder, **options)
    model = te.TokEmbedForCausalLM.from_backbone(folder, tok, **options)
    model.save_pretrained(tmp_path)
    ids = encode(tok, PLAIN[0]).input_ids
    for each in (model, te.TokEmbedForCausalLM.from_pretrained(tmp_path, **options)):
        assert each.backbone.config._experts_implementation == stock.config._experts_implementation
        torch.testing.assert_close(each(ids).logits, stock(ids).logits)


@pytest.mark.parametrize("head", ["Model", "CausalLM"])
def test_the_tensor_parallel_plan_is_the_backbones(build, checkpoint, tok, head):
    model = build("llama", head)
    prefix = "backbone.model." if head == "Model" else "backbone."
    stock = ALL_HEADS[head].auto.from_pretrained(checkpoint("llama", head))
    assert model.tp_plan == {prefix + key: style for key, style in stock.tp_plan.items()} != {}
    with pytest.raises(ValueError, match="give tp_plan= to from_pretrained"):
        build("llama", head, tp_plan="auto")


def test_a_table_that_zero_3_has_emptied_keeps_its_size_and_is_not_grown(build):
    model = build("bert")
    model.get_input_embeddings().weight.data = torch.empty(0)
    assert table_size(model) == 35
    with pytest.raises(ValueError, match="sharded"):
        model.resize_token_embeddings(40)


def test_growing_makes_no_float64(build, tok):
    class NoFloat64(torch.overrides.TorchFunctionMode):  # Apple's GPUs have none.
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            assert getattr(result, "dtype", None) != torch.float64
            return result

    model = build("llama", "CausalLM")
    with NoFloat64():
        assert len(model.resize_token_embeddings(40).weight) == 40
