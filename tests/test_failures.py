"""When a local rank fails, all stop soon, with one message and no orphans."""

import re
import signal
from pathlib import Path

import pytest
from background import Background, errors, spoil
from lambent.distributed import fork
from lambent.native import core
from tiny_models import job as plan
from tiny_models import job_with_dropout, make_ids

import lambent


@pytest.fixture
def job(tmp_path):
    return job_with_dropout(tmp_path) | {"steps": 10**6}


@pytest.fixture
def running(job):
    run = Background(job | {"tensor": "2x2", "timeout": 4})
    run.wait_for_step(2)
    return run


@pytest.mark.parametrize("rank", [0, 3])
def test_a_killed_rank_is_named(running, rank):
    running.signal(signal.SIGKILL, rank)
    (message,) = errors(running.finish(1, seconds=10))
    assert message.startswith(f"error: rank {rank} was killed by signal 9")


def test_a_stalled_rank_is_named(running):
    running.signal(signal.SIGSTOP, rank=3)
    assert errors(running.finish(1, seconds=20)) == ["error: rank 3 did not answer within 4 s."]


def test_a_killed_launcher_leaves_no_rank(running):
    assert len(running.members()) == 5
    running.signal(signal.SIGKILL)
    running.finish(-signal.SIGKILL, seconds=10)


def test_a_rank_that_throws_is_named(job, running):
    spoil(job["data"])
    (message,) = errors(running.finish(1, seconds=10))
    assert re.match(r"error: rank \d: .*the token id 1000 .* is outside", message)


def test_local_ranks_open_no_socket(running):
    def sockets(pid):
        return {
            str(link.readlink()) for link in Path(f"/proc/{pid}/fd").iterdir() if link.is_socket()
        }

    launcher, *ranks = running.members()
    assert all(sockets(rank) <= sockets(launcher) for rank in ranks)
    tables = "".join(path.read_text() for path in Path("/proc/net").glob("tcp*"))
    assert not any(f" {name[8:-1]} " in tables for name in sockets(launcher))


def test_ranks_with_different_data_are_refused(tmp_path, job):
    make_ids(tmp_path / "other.npy", 23, 40, vocabulary=50)
    plans = [
        plan(**job | {"ranks": 2, "data": data}) for data in (job["data"], tmp_path / "other.npy")
    ]
    with pytest.raises(lambent.Error, match="ranks 0 and 1 differ in their model, data"):
        fork(lambda cluster: core.Trainer(plans[cluster.rank], cluster), 2, 60)
    assert not job["out"].exists()
