"""Reading a checkpoint's sentence-transformers files, and writing them again."""

import copy
import hashlib
import json
import pickle

import pytest
from huggingface_hub import constants, snapshot_download
from huggingface_hub.errors import LocalEntryNotFoundError
from transformers import AutoModel, AutoModelForMaskedLM, BertConfig, BertModel, PreTrainedModel, modeling_utils

from hf_tokembed._compat import checkpoint_file, note_sources
from hf_tokembed.models.recipe_files import carry_recipe, recipe_files, save_recipe

SIZES = {"vocab_size": 9, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def checkpoint(folder, later="1_Pooling"):
    BertModel(BertConfig(**SIZES)).save_pretrained(folder)
    listed = [
        {"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in [("", "T"), (later, "P")]
    ]
    (folder / "modules.json").write_text(json.dumps(listed))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode": "cls"}')


def test_the_files_are_read_where_the_hub_options_say_and_outlive_their_folder(tmp_path):
    checkpoint(tmp_path / "repo/inner")
    model = BertModel(BertConfig(**SIZES))
    carry_recipe(model, tmp_path / "repo", {"subfolder": "inner", "num_labels": 3})
    (tmp_path / "repo").rename(tmp_path / "moved")
    save_recipe(copy.deepcopy(model), tmp_path / "saved")
    assert (tmp_path / "saved/1_Pooling/config.json").read_text() == '{"pooling_mode": "cls"}'
    assert {path.name for path in (tmp_path / "saved").iterdir()} == {"modules.json", "1_Pooling"}


def test_a_hub_checkpoints_files_go_to_the_cache_that_was_named(tmp_path):
    model = BertModel(BertConfig(**SIZES))
    carry_recipe(model, MINILM, {"cache_dir": tmp_path, "local_files_only": True})
    assert not list(tmp_path.rglob("*.json"))
    carry_recipe(model, MINILM, {"cache_dir": tmp_path})
    assert json.loads(recipe_files(model)["sentence_bert_config.json"])["max_seq_length"] == 256
    assert list(tmp_path.rglob("sentence_bert_config.json"))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def cached(cache, monkeypatch):
    """Puts a revision of some/model in the cache of a machine that is offline. `listed` is what `hf download` does."""
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)

    def put(branch, pooling=None, listed=True, cache=cache):
        commit, repository = hashlib.sha1(branch.encode()).hexdigest(), cache / "models--some--model"
        folder = repository / "snapshots" / commit
        checkpoint(folder)
        (folder / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode": pooling}))
        if pooling is None:
            (folder / "modules.json").unlink()
        files = {path.relative_to(folder).as_posix(): {"size": 1, "blob_id": "0"} for path in folder.rglob("*.*")}
        written = {f"refs/{branch}": commit}
        if listed:
            written[f"trees/{commit}.json"] = json.dumps({"format_version": 1, "files": files})
        for path, contents in written.items():
            (repository / path).parent.mkdir(exist_ok=True)
            (repository / path).write_text(contents)
        return folder

    return put


def pooling_of(model):
    return json.loads(recipe_files(model)["1_Pooling/config.json"])["pooling_mode"]


def loaded_earlier(**options):
    """As if before this package was imported."""
    model = AutoModel.from_pretrained("some/model", **options)
    del model.tokembed_source
    return model


@pytest.mark.parametrize("main", ["mean", None])
def test_a_stock_model_gets_the_recipe_of_its_own_revision_and_cache(cached, tmp_path, main):
    cached("main", main)
    cached("v1", "max")
    cached("v1", "cls", cache=tmp_path / "other")
    assert pooling_of(AutoModel.from_pretrained("some/model", revision="v1")) == "max"
    model = AutoModelForMaskedLM.from_pretrained(
        "some/model", revision="v1", cache_dir=tmp_path / "other", token="hush"
    )
    assert b"hush" not in pickle.dumps(model)
    assert pooling_of(pickle.loads(pickle.dumps(model))) == pooling_of(model.base_model) == "cls"
    assert checkpoint_file(model, "config.json").is_relative_to(tmp_path / "other")


def test_a_model_keeps_the_recipe_of_its_commit_when_its_branch_moves(cached):
    folder = cached("main", "max")
    model = BertModel.from_pretrained("some/model")
    (folder.parents[1] / "refs/main").write_text(cached("later", "cls").name)
    assert pooling_of(model) == "max"


def test_noting_sources_leaves_from_pretrained_and_what_is_saved_as_they_were(tmp_path):
    assert PreTrainedModel.from_pretrained.__code__.co_filename == modeling_utils.__file__
    before = dict(vars(PreTrainedModel))
    note_sources()
    assert vars(PreTrainedModel) == before
    checkpoint(tmp_path / "repo/inner")
    model = BertModel.from_pretrained(tmp_path / "repo", subfolder="inner")
    assert pooling_of(model) == "cls"
    assert b"hf_tokembed" not in pickle.dumps(model)  # It opens without this package.
    model.save_pretrained(tmp_path / "saved")
    assert (tmp_path / "saved/config.json").read_text() == (tmp_path / "repo/inner/config.json").read_text()


def test_a_model_that_was_loaded_with_local_files_only_asks_no_hub(cached, monkeypatch):
    cached("main", listed=False)
    model, asked = AutoModel.from_pretrained("some/model", local_files_only=True), []

    def download(*_, **options):
        asked.append(options.get("local_files_only"))
        raise LocalEntryNotFoundError("not cached")

    monkeypatch.setattr("hf_tokembed.models.recipe_files.hf_hub_download", download)
    with pytest.raises(OSError, match="without local_files_only"):
        recipe_files(model)
    assert asked == [True]


def test_a_checkpoint_without_a_recipe_needs_the_hub_only_once(cache, monkeypatch):
    config = BertConfig(name_or_path="google-bert/bert-base-uncased", **SIZES)
    assert recipe_files(BertModel(config)) == {}
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert recipe_files(BertModel(config)) == {}


def test_a_downloaded_checkpoint_without_a_recipe_needs_no_hub(cached):
    cached("main")
    assert recipe_files(AutoModel.from_pretrained("some/model")) == {}


def test_without_the_hub_only_the_cache_can_say_that_a_checkpoint_has_no_recipe(cached, tmp_path):
    folder = cached("main", listed=False)
    model, built = AutoModel.from_pretrained("some/model"), BertModel(BertConfig(**SIZES))
    carry_recipe(built, "some/model", {})
    built.save_pretrained(tmp_path / "saved")
    save_recipe(built, tmp_path / "saved")
    for unsure in (model, built, AutoModel.from_pretrained(tmp_path / "saved")):
        with pytest.raises(OSError, match="out of reach"):
            recipe_files(unsure)
    (folder.parents[1] / ".no_exist" / folder.name).mkdir(parents=True)
    (folder.parents[1] / ".no_exist" / folder.name / "modules.json").touch()
    assert recipe_files(model) == {}


def test_a_recipe_that_is_cached_in_part_is_not_taken_for_the_whole(cached):
    cached("main", "cls", listed=False)
    with pytest.raises(OSError, match=r"config_sentence_transformers\.json"):
        recipe_files(AutoModel.from_pretrained("some/model"))


def test_a_model_without_a_note_gets_the_recipe_of_the_revision_whose_weights_are_cached(cached):
    (cached("main", "mean") / "model.safetensors").unlink()
    cached("v1", "cls")
    assert pooling_of(loaded_earlier(revision="v1")) == "cls"
    cached("v2", "cls")
    assert pooling_of(loaded_earlier(revision="v1")) == "cls"


@pytest.mark.parametrize("main", ["mean", None])
def test_a_model_without_a_note_that_may_be_of_revisions_with_different_recipes_is_refused(cached, main):
    cached("main", main)
    cached("v1", "cls")
    model = loaded_earlier(revision="v1")
    with pytest.raises(OSError, match=r"which revision.*snapshot_download"):
        recipe_files(model)
    assert pooling_of(AutoModel.from_pretrained(snapshot_download("some/model", revision="v1"))) == "cls"
    carry_recipe(model, "some/model", {"revision": "v1"})
    assert pooling_of(model) == "cls"


@pytest.mark.parametrize("main", ["mean", None])
def test_a_model_without_a_note_from_another_cache_does_not_get_the_main_branchs_recipe(cached, tmp_path, main):
    (cached("main", main) / "model.safetensors").unlink()
    cached("v1", "cls", cache=tmp_path / "other")
    with pytest.raises(OSError, match="not in the default cache"):
        recipe_files(loaded_earlier(revision="v1", cache_dir=tmp_path / "other"))


def test_a_model_without_a_note_from_a_subfolder_is_not_taken_for_one_without_a_recipe(tmp_path):
    checkpoint(tmp_path / "inner")
    unsure, sure = BertModel.from_pretrained(tmp_path, subfolder="inner"), BertModel.from_pretrained(tmp_path / "inner")
    del unsure.tokembed_source, sure.tokembed_source
    with pytest.raises(OSError, match="which subfolder"):
        recipe_files(unsure)
    assert pooling_of(sure) == "cls"


@pytest.mark.parametrize("later", ["../outside", "/outside", "", "."])
def test_a_module_outside_its_own_folder_is_never_written(tmp_path, later):
    checkpoint(tmp_path / "repo", later)
    model = AutoModel.from_pretrained(tmp_path / "repo")
    carry_recipe(model, tmp_path / "repo", {})
    save_recipe(model, tmp_path / "saved")
    assert {path.name for path in tmp_path.iterdir()} == {"repo", "saved"}
    assert [path.name for path in (tmp_path / "saved").iterdir()] == ["modules.json"]
    with pytest.raises(OSError, match="not a folder inside the checkpoint"):
        recipe_files(model)
