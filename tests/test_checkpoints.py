"""Checkpoints, --resume, and runs that are stopped or killed."""

import json
import random
import resource
import shutil
import signal
import time

import pytest
import torch
from background import Background
from lambent.charts import read_metrics
from lambent.distributed import fork
from lambent.native import core
from matching import assert_close, assert_weights_match
from safetensors.torch import load_file
from tiny_models import job as plan
from tiny_models import job_with_dropout, make_ids, make_model

import lambent


@pytest.fixture
def job(tmp_path):
    return job_with_dropout(tmp_path) | {
        "steps": 10,
        "save_every": 3,
        "eval_every": 2,
        "resume": True,
    }


def weights(folder):
    return {name: w.clone() for name, w in load_file(folder / "model.safetensors").items()}


def results(out):
    costs = ("seconds", "peak_bytes", "sent_bytes")
    return [{k: v for k, v in line.items() if k not in costs} for line in read_metrics(out)]


def checkpoints(out):
    return sorted(int(path.name[5:]) for path in out.glob("checkpoints/step-*"))


def cut_back(out, step):
    shutil.rmtree(out / "model")
    for later in checkpoints(out):
        if later > step:
            shutil.rmtree(out / f"checkpoints/step-{later:08}")


def assert_identical(out, reference):
    assert results(out) == results(reference)
    assert (out / "model/model.safetensors").read_bytes() == (
        reference / "model/model.safetensors"
    ).read_bytes()


def assert_matching(out, reference, initial):
    for ours, theirs in zip(results(out), results(reference), strict=True):
        assert ours["step"] == theirs["step"]
        for key in theirs.keys() & {"loss", "grad_norm", "lr", "eval_loss"}:
            assert_close(ours[key], theirs[key])
    assert_weights_match(weights(out / "model"), weights(reference / "model"), weights(initial))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"optimizer": "lars", "precision": "bf16"},
        {"tensor": "2x2", "sequence": 2, "precision": "bf16"},
    ],
    ids=str,
)
def test_resuming_is_bit_for_bit(tmp_path, job, options):
    lambent.train(**job | options)
    shutil.copytree(job["out"], tmp_path / "whole")
    cut_back(job["out"], 6)
    with (job["out"] / "metrics.jsonl").open("a") as file:
        file.write('{"step": 11, "lo')
    lambent.train(**job | options)
    assert_identical(job["out"], tmp_path / "whole")
    assert len(list(job["out"].glob("tensorboard/*"))) == 1


def test_a_checkpoint_opens_under_any_other_layout(tmp_path, job):
    lambent.train(**job | {"out": tmp_path / "whole"})
    layouts = [
        {"ranks": 3, "zero": 3},
        {"tensor": "2x2", "sequence": 2},
        {},
        {"ranks": 2, "zero": 0, "recompute": True},
    ]
    for layout, step in zip(layouts, [3, 6, 9, None], strict=True):
        lambent.train(**job | layout)
        assert_matching(job["out"], tmp_path / "whole", job["model"])
        if step:
            cut_back(job["out"], step)


def test_its_tensors_are_whole_and_have_their_hugging_face_names(job):
    run = lambent.train(**job | {"steps": 6, "ranks": 4, "tensor": 2, "zero": 3})
    folder = job["out"] / "checkpoints/step-00000006"
    stored = {
        name: x for part in folder.glob("*.safetensors") for name, x in load_file(part).items()
    }
    final = weights(run.model)
    assert stored.keys() == {
        name + suffix for name in final for suffix in ("", ".exp_avg", ".exp_avg_sq")
    }
    assert all(
        stored[name].equal(w) and stored[f"{name}.exp_avg"].shape == w.shape
        for name, w in final.items()
    )
    manifest = json.loads((folder / "manifest.json").read_text())
    assert (manifest["version"], manifest["updates"], manifest["run"]["examples"]) == (1, 6, 30)


def test_the_timer_saves_and_the_last_few_stay(job):
    lambent.train(**job | {"save_every": None, "save_minutes": 1e-9, "ranks": 2})
    assert checkpoints(job["out"]) == [7, 8, 9]


def test_a_complete_run_says_so_and_changes_nothing(job, capsys):
    first = lambent.train(**job)
    written = (first.model / "model.safetensors").stat().st_mtime_ns
    assert lambent.train(**job) == first
    assert "is complete" in capsys.readouterr().err
    assert (first.model / "model.safetensors").stat().st_mtime_ns == written


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda job: {"lr": 0.02}, "--lr is 0.02, but in .* it was 0.01"),
        (lambda job: {"steps": 20}, "--steps is 20"),
        (lambda job: {"batch": 4}, "--batch is 4"),
        (lambda job: {"dropout": 0}, "--dropout is 0.0, but in .* it was not given"),
        (lambda job: {"resume": False}, "holds another run.*add --resume"),
        (lambda job: make_ids(job["data"], 23, 40, vocabulary=100), "--data is not what the run"),
        (lambda job: make_model(job["model"], "gpt2"), "--model is not what the run"),
        (lambda job: {"model": job["out"] / "../trained"}, "--model is not what the run"),
    ],
)
def test_a_changed_run_is_refused_by_name(tmp_path, job, change, message):
    shutil.copytree(lambent.train(**job).model, tmp_path / "trained")
    cut_back(job["out"], 6)
    before = read_metrics(job["out"])
    changed = change(job)
    with pytest.raises(lambent.Error, match=message):
        lambent.train(**job | (changed if isinstance(changed, dict) else {}))
    assert read_metrics(job["out"]) == before


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        (
            "part-00001.safetensors",
            lambda b: b[:-9] + bytes([b[-9] ^ 1]) + b[-8:],
            "does not match its checksum",
        ),
        ("part-00000.safetensors", lambda b: b[:-4], "truncated"),
        ("part-00001.safetensors", None, "No such file"),
        ("manifest.json", lambda b: b[:100], "not valid JSON"),
        (
            "manifest.json",
            lambda b: b.replace(b'"version": 1', b'"version": 2'),
            "from a newer Lambent",
        ),
    ],
)
def test_a_damaged_checkpoint_is_named_and_the_earlier_one_opens(
    tmp_path, job, name, damage, message
):
    job["ranks"] = 2
    lambent.train(**job)
    shutil.copytree(job["out"], tmp_path / "whole")
    cut_back(job["out"], 9)
    file = job["out"] / "checkpoints/step-00000009" / name
    file.write_bytes(damage(file.read_bytes())) if damage else file.unlink()
    with pytest.raises(lambent.Error, match=f"cannot resume from .*step-00000009: .*{message}"):
        lambent.train(**job)
    file.parent.rename(file.parent.with_suffix(".damaged").with_stem("old"))
    lambent.train(**job)
    assert_identical(job["out"], tmp_path / "whole")


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_full_disk_is_named_and_loses_no_checkpoint(tmp_path, job, ranks):
    job["ranks"] = ranks
    lambent.train(**job)
    shutil.copytree(job["out"], tmp_path / "whole")
    cut_back(job["out"], 3)
    planned = plan(**job | {"warmup": 0.1, "eval_split": 0.05})

    def with_little_room(cluster):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        core.Trainer(planned, cluster).run(lambda _: None)

    with pytest.raises(
        lambent.Error, match=r"^rank \d: cannot write .*part-0000\d.safetensors: File too large\.$"
    ):
        fork(with_little_room, ranks, 60)
    assert checkpoints(job["out"]) == [3]
    lambent.train(**job)
    assert_identical(job["out"], tmp_path / "whole")


def test_a_diverging_run_stops_on_all_ranks_and_keeps_its_checkpoints(job):
    with pytest.raises(lambent.Error, match=r"the run has diverged.* Its checkpoints are kept"):
        lambent.train(
            **job
            | {"ranks": 2, "optimizer": "sgd", "lr": 1e8, "clip": 0, "steps": 100, "save_every": 1}
        )
    lines = [line for line in read_metrics(job["out"]) if "loss" in line]
    assert [line.get("skipped", False) for line in lines[-11:]] == [False] + 10 * [True]
    assert checkpoints(job["out"])[-1] == lines[-11]["step"]
    for part in job["out"].glob("checkpoints/*/*.safetensors"):
        assert all(torch.isfinite(x).all() for x in load_file(part).values())


@pytest.mark.parametrize("layout", [{}, {"ranks": 2, "zero": 3}], ids=str)
def test_kills_at_random_moments_lose_nothing(tmp_path, job, layout):
    """It saves after every step, so most of its time, and most kills, fall within a save."""
    job |= layout | {"steps": 120, "save_every": 1}
    Background(job | {"out": tmp_path / "whole"}).finish()
    moments, torn = random.Random(0), 0
    for _ in range(12):
        run = Background(job)
        run.wait_for_step(max(checkpoints(job["out"]), default=0) + 2)
        time.sleep(moments.random() * 0.01)
        run.signal(signal.SIGKILL)
        run.finish(-signal.SIGKILL)
        torn += any(job["out"].glob("checkpoints/.partial*"))
    assert torn > 0
    shutil.copytree(job["out"], tmp_path / "other")
    Background(job).finish()
    assert_identical(job["out"], tmp_path / "whole")
    assert not list(job["out"].glob("**/.partial*"))
    lambent.train(
        **job | {"out": tmp_path / "other", "ranks": 4, "tensor": 2, "zero": 1, "save_every": None}
    )
    assert_matching(tmp_path / "other", tmp_path / "whole", job["model"])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGINT])
@pytest.mark.parametrize("ranks", [1, 3])
def test_a_signal_saves_and_stops(job, ranks, number):
    run = Background(job | {"ranks": ranks, "steps": 10**6, "save_every": None})
    run.wait_for_step(3)
    run.signal(number, everyone=number == signal.SIGINT)  # as a terminal sends it
    assert "--resume continues" in run.finish(128 + number)
    assert checkpoints(job["out"]) == [read_metrics(job["out"])[-1]["step"]]


def test_a_signal_to_one_rank_drops_the_step_in_flight(job):
    run = Background(job | {"tensor": 2, "zero": 3, "ranks": 4, "batch": 10**7, "micro_batch": 1})
    run.wait_for_step(0)
    run.signal(signal.SIGTERM, rank=2)
    assert "stopped after step 0" in run.finish(128 + signal.SIGTERM)


def test_a_folder_in_use_is_refused(job):
    job |= {"steps": 10**6, "save_every": None}
    run = Background(job)
    run.wait_for_step(1)
    with pytest.raises(lambent.Error, match="is in use by another run"):
        lambent.train(**job)
    run.signal(signal.SIGTERM)
    run.finish(128 + signal.SIGTERM)
