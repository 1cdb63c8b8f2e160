"""When a rank fails, all stop soon, with one message and no orphans. Also ranks from launchers."""

import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch.distributed as dist
from background import Background, flags, until
from lambent.charts import read_metrics
from lambent.distributed import fork, start
from lambent.groups import own_cards
from lambent.launcher import Launch
from lambent.native import core
from matching import assert_close, assert_weights_match
from safetensors.torch import load_file
from tiny_models import job as plan
from tiny_models import job_with_dropout, make_ids

import lambent
from lambent import devices


@pytest.fixture
def job(tmp_path):
    return job_with_dropout(tmp_path) | {"steps": 10**6}


@pytest.fixture
def running(job):
    run = Background(job | {"tensor": "2x2", "timeout": 2})
    run.wait_for_step(2)
    return run


def errors(text):
    assert "Traceback" not in text
    return re.findall("^error: .*", text, re.MULTILINE)


@pytest.mark.parametrize("rank", [0, 3])
def test_a_killed_rank_is_named(running, rank):
    running.signal(signal.SIGKILL, rank)
    (message,) = errors(running.finish(1, seconds=10))
    assert message.startswith(f"error: rank {rank} was killed by signal 9")


def test_a_stalled_rank_is_named(running):
    running.signal(signal.SIGSTOP, rank=3)
    assert errors(running.finish(1, seconds=10)) == ["error: rank 3 did not answer within 2 s."]


def test_a_killed_launcher_leaves_no_rank(running):
    assert len(running.members()) == 5
    running.signal(signal.SIGKILL)
    running.finish(-signal.SIGKILL, seconds=10)


def spoil(data):
    ids = np.load(data, mmap_mode="r+")
    ids[:, 0] = 1000
    ids.flush()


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


def test_which_environments_mean_a_launcher():
    assert Launch.find({"RANK": "3", "WORLD_SIZE": "4", "LOCAL_RANK": "1"}) == Launch(3, 4, 1)
    assert Launch.find(
        {"SLURM_PROCID": "5", "SLURM_STEP_NUM_TASKS": "8", "SLURM_LOCALID": "1"}
    ) == Launch(5, 8, 1)
    assert (
        Launch.find({"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}) is None
    )  # the batch script itself
    assert Launch.find({"RANK": "0", "WORLD_SIZE": "1"}) is None
    alone_under_srun = {
        "SLURM_PROCID": "5",
        "SLURM_STEP_NUM_TASKS": "8",
        "TORCHELASTIC_RUN_ID": "x",
    }
    assert Launch.find(alone_under_srun | {"RANK": "0", "WORLD_SIZE": "1"}) is None


@pytest.mark.parametrize(("rank", "size"), [("0", "two"), ("4", "4"), ("-1", "4"), ("0", "9" * 7)])
def test_an_impossible_launch_is_refused(rank, size):
    with pytest.raises(lambent.Error, match=f"RANK='{rank}', WORLD_SIZE='{size}'"):
        Launch.find({"RANK": rank, "WORLD_SIZE": size})


@pytest.mark.parametrize(
    ("cards", "own"), [(["a", "b"], True), (["a", "b", "a"], False), (["a", ""], False)]
)
def test_nccl_is_only_for_ranks_with_a_card_each(cards, own):
    assert own_cards(cards) is own


def test_nccl_is_told_the_card_that_a_rank_took(monkeypatch):
    """Or it guesses from the rank's number, which is wrong on uneven nodes."""
    calls = []
    monkeypatch.setattr(devices, "taken", lambda: "card 3")
    monkeypatch.setattr(dist, "init_process_group", lambda _, **given: calls.append(given))
    for backend in ("nccl", "gloo"):
        start(backend, None, 5, 8, 60)
    assert [call["device_id"] for call in calls] == ["card 3", None]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def srun(tmp_path):
    """Starts tasks as srun would, each on a node of its own, so that they talk through Gloo."""
    (tmp_path / "scontrol").write_text("#!/bin/sh\necho 127.0.0.1\necho other\n")
    (tmp_path / "scontrol").chmod(0o755)
    step = {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "SLURM_STEP_NODELIST": "node[1-4]",
        "SLURM_JOB_ID": str(free_port()),
        "SLURM_STEP_ID": "0",
        "SLURM_LOCALID": "0",
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
    }
    tasks = []

    def start(count, options):
        for rank in map(str, range(count)):
            place = {"SLURM_STEP_NUM_TASKS": str(count), "SLURM_PROCID": rank, "SLURM_NODEID": rank}
            command = [sys.executable, "-m", "lambent", "train", *flags(options)]
            tasks.append(
                subprocess.Popen(
                    command, env=os.environ | step | place, stderr=subprocess.PIPE, text=True
                )
            )
        return tasks

    yield start
    for task in tasks:
        task.kill()
        task.wait()


def assert_same_as_alone(job):
    alone = lambent.train(**job | {"out": job["out"].with_name("alone")})
    for ours, theirs in zip(read_metrics(job["out"]), alone.metrics, strict=True):
        for key in theirs.keys() & {"loss", "grad_norm", "eval_loss"}:
            assert_close(ours[key], theirs[key])
    assert_weights_match(
        *(
            load_file(f / "model.safetensors")
            for f in (job["out"] / "model", alone.model, job["model"])
        )
    )


@pytest.mark.parametrize(
    "layout",
    [{"tensor": 2, "sequence": 2, "sequence_mode": "ring"}, {"tensor": "2x1", "zero": 2}],
    ids=str,
)
def test_slurm_tasks_on_gloo_give_the_one_process_result(job, srun, layout):
    job |= {"steps": 10, "save_every": 5}
    for task in srun(4, job | layout):
        assert task.wait(120) == 0, task.stderr.read()
    assert_same_as_alone(job)


@pytest.mark.parametrize(
    ("rank", "number", "message"),
    [
        (1, signal.SIGKILL, "rank 1 stopped or stalled"),
        (2, signal.SIGSTOP, "rank 2 stopped or stalled"),
        (0, signal.SIGKILL, "rank 0, or its machine, stopped"),
        (None, None, r"rank \d: .*the token id 1000"),
    ],
)
def test_on_gloo_one_rank_names_the_one_that_failed(job, srun, rank, number, message):
    tasks = srun(4, job | {"tensor": "2x2", "timeout": 8})
    metrics = job["out"] / "metrics.jsonl"
    until(lambda: metrics.exists() and '"loss"' in metrics.read_text())
    others = [task for r, task in enumerate(tasks) if r != rank]
    tasks[rank].send_signal(number) if number else spoil(job["data"])
    until(lambda: all(task.poll() == 1 for task in others), 18 if number == signal.SIGSTOP else 10)
    (line,) = errors("".join(task.stderr.read() for task in others))
    assert re.match(f"error: {message}", line)


@pytest.mark.namespaces
def test_torchrun_across_two_network_namespaces_gives_the_one_process_result(job):
    job["steps"] = 10
    hosts = [f"lambent{os.getpid()}-{node}" for node in (0, 1)]

    def ip(command):
        subprocess.run(["ip", *command.split()], check=True)

    try:
        for host in hosts:
            ip(f"netns add {host}")
        ip(f"link add wire netns {hosts[0]} type veth peer name wire netns {hosts[1]}")
        nodes = []
        for node, host in enumerate(hosts):
            for command in (
                f"address add 10.77.0.{node + 1}/24 dev wire",
                "link set wire up",
                "link set lo up",
            ):
                ip(f"-n {host} {command}")
            torchrun = f"-m torch.distributed.run --nnodes 2 --nproc-per-node 2 --node-rank {node}"
            torchrun += " --master-addr 10.77.0.1 -m lambent train"
            command = [
                "ip",
                "netns",
                "exec",
                host,
                sys.executable,
                *torchrun.split(),
                *flags(job | {"tensor": 2, "zero": 3}),
            ]
            nodes.append(subprocess.Popen(command, env=os.environ | {"GLOO_SOCKET_IFNAME": "wire"}))
        assert [node.wait(180) for node in nodes] == [0, 0]
    finally:
        for host in hosts:
            subprocess.run(["ip", "netns", "delete", host], check=False)
    assert_same_as_alone(job)


def test_ranks_with_different_data_are_refused(tmp_path, job):
    make_ids(tmp_path / "other.npy", 23, 40, vocabulary=50)
    plans = [
        plan(**job | {"ranks": 2, "data": data}) for data in (job["data"], tmp_path / "other.npy")
    ]
    with pytest.raises(lambent.Error, match="ranks 0 and 1 differ in their model, data"):
        fork(lambda cluster: core.Trainer(plans[cluster.rank], cluster), 2, 60)
    assert not job["out"].exists()
