"""Ray gives the single process's rows. The work is in ray_scenario.py, which needs a network of its own."""

import json
import os
import pickle
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import torch

from hf_tokembed.data.ray import _OnOwnGpu


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    if not os.environ.get("HF_TOKEMBED_REQUIRE_RAY"):
        pytest.skip("Slow. HF_TOKEMBED_REQUIRE_RAY=1 runs it.")
    # Ray calls cloud metadata addresses as it starts, and listens on the machine's own address.
    isolate = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    folder = tmp_path_factory.mktemp("ray")
    settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "HF_HUB_OFFLINE": "1"}
    settings["RAY_worker_niceness"] = "0"  # By default, other work on the machine starves Ray's workers.
    command = [*isolate, sys.executable, Path(__file__).with_name("ray_scenario.py")]
    with (folder / "log").open("w") as log:
        run = subprocess.Popen(
            command, cwd=folder, env=os.environ | settings, stdout=log, stderr=log, start_new_session=True
        )
        try:
            status = run.wait(1800)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(run.pid, signal.SIGKILL)
    assert status == 0, (folder / "log").read_text()[-6000:]
    return json.loads((folder / "seen.json").read_text())


def test_two_workers_give_the_same_rows_and_each_loads_the_tokenizer_once(seen):
    run = seen["tokenize"]
    assert len(run["alone"]) == 3000
    assert sorted(run["ray"], key=lambda row: row["id"]) == run["alone"]
    assert len(run["loads"]) == len(set(run["loads"])) == 2


def test_a_worker_killed_midway_loses_and_repeats_nothing(seen):
    run = seen["killed"]
    assert len(run["loads"]) == len(set(run["loads"])) == 3
    assert run["victim"] in run["loads"]
    assert len(run["alone"]) > 3000  # windows
    assert run["ray"] == run["alone"]


def test_each_block_is_packed_alone_and_no_token_is_lost(seen):
    first, second = seen["packed"]["blocks"]
    assert len(first[-1]["input_ids"]) < 16
    assert seen["packed"]["ray"] in (first + second, second + first)


@pytest.mark.parametrize("route", ["embed", "embed command"])
def test_embedding_gives_the_same_units_and_vectors(seen, route):
    alone, on_ray = seen[route]["alone"], seen[route]["ray"]
    assert alone[-1]["row"] == 2999
    assert [row | {"embedding": None} for row in on_ray] == [row | {"embedding": None} for row in alone]
    for ours, expected in zip(on_ray, alone, strict=True):
        assert ours["embedding"] == pytest.approx(expected["embedding"], abs=1e-5)


def test_a_sentence_transformer_gives_the_vectors_of_its_encode(seen):
    vectors = [row["embedding"] for row in seen["sentence"]["ray"]]
    assert vectors == [pytest.approx(vector, abs=1e-5) for vector in seen["sentence"]["alone"]]


def test_the_encode_command_writes_the_same_rows(seen):
    assert seen["encode command"]["ray"] == seen["tokenize"]["alone"]


def test_the_command_shows_the_workers_warnings_and_adds_up_their_counts(seen):
    [copies], [cut] = seen["copies"]["ray"], seen["cut"]["ray"]
    assert copies.endswith("Leave it out with --drop text.")
    assert re.match(r"warning: [\d,]{3,} texts were cut", cut)
    assert ([copies], [cut]) == (seen["copies"]["alone"], seen["cut"]["alone"])


def test_a_row_that_prodigy_rejected_stops_the_job(seen):
    assert "Row 0: its answer in Prodigy is 'reject'" in seen["rejected"]


def test_a_cluster_finishes_the_packed_shards_that_one_process_began(seen):
    assert len(seen["shards"]["alone"]) > 100
    assert seen["shards"]["shards"] == seen["shards"]["alone"]


def test_a_workers_error_names_the_file_and_line(seen):
    assert seen["fault"]["status"] == 2
    assert "Traceback" not in seen["fault"]["stderr"]
    *_, message = seen["fault"]["stderr"].splitlines()  # Ray's core prints a line of its own
    assert message.startswith("error: bad.txt, line 2: ")
    assert not seen["fault"]["wrote"]


def test_an_empty_dataset_gains_the_columns(seen):
    plain, windows, filtered, vectors = seen["empty"]
    assert plain == list(seen["tokenize"]["alone"][0])
    assert windows == list(seen["killed"]["alone"][0])
    assert "input_ids" in filtered
    assert vectors == ["row", "start", "end", "label", "embedding"]


def test_weights_from_any_gpu_arrive_on_the_workers_own(monkeypatch):
    """Without a GPU: the weights claim to be on the fourth, and moving them is only recorded."""
    pytest.importorskip("ray")
    layer, moves = torch.nn.Linear(2, 2), []
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
    monkeypatch.setattr(torch.UntypedStorage, "cuda", lambda storage, device: moves.append(device) or storage)
    assert torch.equal(pickle.loads(pickle.dumps(_OnOwnGpu(layer))).weight, layer.weight)
    assert moves == [0, 0]


def test_segments_and_class_labels_give_the_same_columns(seen):
    assert seen["labels"]["alone"][0]["span_labels"] == [0]
    assert sorted(seen["labels"]["ray"], key=str) == sorted(seen["labels"]["alone"], key=str)


def test_embedded_spans_are_labelled_by_their_class_names(seen):
    assert [row["label"] for row in seen["embedded spans"]] == ["PER"] * 8


@pytest.mark.parametrize("job", ["predict", "answers"])
def test_predicting_gives_the_same_spans(seen, job):
    assert len(seen[job]["alone"]) == 8
    assert seen[job]["ray"] == [pytest.approx(row, abs=1e-5) for row in seen[job]["alone"]]
