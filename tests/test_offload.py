"""State that does not fit: the budget, checkpoints, and a disk that is full."""

import resource
from pathlib import Path

import pytest
from lambent.distributed import fork
from lambent.native import core
from on_ranks import assert_same_run, record
from this_machine import process_bytes
from tiny_models import job, job_with_dropout, make_ids, make_model, step

import lambent

STATE = 12 * 3 * 256 * 2048 * 18  # bytes, about


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wide")
    make_model(folder, hidden_size=256, intermediate_size=2048, num_hidden_layers=12)
    make_ids(folder / "ids.npy", 4, 16)
    return {
        "model": folder,
        "data": folder / "ids.npy",
        "precision": "bf16",
        "batch": 4,
        "steps": 3,
    }


def within(room, folder, **options):
    """The weights and the peak of tensors, with so many bytes beyond what the process has."""

    def on_rank(cluster):
        core.empty_cache()
        planned = job(**options, out=folder, memory=f"{(process_bytes('VmRSS') + room) / 2**20}MiB")
        inherited = core.pooled_bytes()
        run = core.Trainer(planned, cluster)
        peak = max(step(run)["peak_bytes"] for _ in range(run.steps))
        return run.weights(), peak - inherited

    return fork(on_rank, 1, 60)[0]


@pytest.mark.parametrize("share", [0.2, 0.6])
def test_what_fits_stays_and_the_rest_streams_to_the_same_bits(wide, tmp_path, share):
    expected, whole = within(3 * STATE, tmp_path / "resident", **wide)
    weights, peak = within(share * STATE, tmp_path / "out", **wide, offload="disk")
    assert all(x.equal(expected[name]) for name, x in weights.items())
    assert 0.6 * share * STATE < peak < share * STATE < whole


def test_a_run_that_cannot_fit_is_told_what_would(wide, tmp_path):
    with pytest.raises(lambent.Error, match=r"needs 3\d\d MiB on a rank, .* --offload disk\.$"):
        within(STATE / 3, tmp_path / "out", **wide)
    assert not (tmp_path / "out").exists()


def test_streaming_on_ranks_matches(wide):
    options = wide | {"precision": "fp32", "lr": 0.01, "micro_batch": 1}
    tight = {"offload": "disk", "memory": f"{process_bytes('VmRSS') / 2**20 + 40}MiB"}
    assert_same_run(record(**options, **tight, pipeline=2, ranks=4), record(**options))


@pytest.mark.parametrize("first", [{"offload": "disk"}, {"pipeline": 2}], ids=str)
def test_checkpoints_pass_between_offload_and_pipelines(tmp_path, first):
    options = job_with_dropout(tmp_path) | {"steps": 6, "save_every": 4}
    whole = lambent.train(**options, **first)
    whole.model.rename(tmp_path / "first")
    then = {"pipeline": 3} if "offload" in first else {"offload": "disk"}
    resumed = lambent.train(**options, **then, resume=True)
    assert resumed.loss == pytest.approx(whole.loss, rel=1e-4)


def test_a_full_disk_is_a_clear_error_and_loses_no_checkpoint(tmp_path):
    options = job_with_dropout(tmp_path) | {"steps": 6, "save_every": 4, "resume": True}
    lambent.train(**options).model.rename(tmp_path / "first")
    before = {path: path.read_bytes() for path in options["out"].rglob("*") if path.is_file()}

    def on_a_small_disk(_):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        lambent.train(**options, offload="disk")

    with pytest.raises(
        lambent.Error, match=r"cannot offload to .*out: File too large.*--offload-folder"
    ):
        fork(on_a_small_disk, 1, 60)
    assert {
        path: path.read_bytes() for path in options["out"].rglob("*") if path.is_file()
    } == before


def test_the_offload_file_has_no_name_for_a_kill_to_leave(tmp_path):
    (folder := tmp_path / "scratch").mkdir()
    planned = job(**job_with_dropout(tmp_path), offload="disk", offload_folder=folder)
    run = core.Trainer(planned, core.Cluster())

    def open_files():
        links = (path.readlink() for path in Path("/proc/self/fd").iterdir() if path.exists())
        return [link for link in links if link.is_relative_to(folder)]

    assert (len(open_files()), list(folder.iterdir())) == (1, [])
    del run
    assert not open_files()
