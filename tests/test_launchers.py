"""Ranks that torchrun or Slurm starts: finding them, their result, and their failures."""

import os
import re
import signal
import subprocess
import sys

import pytest
import torch.distributed as dist
from background import errors, flags, spoil, until
from lambent.charts import read_metrics
from lambent.distributed import start
from lambent.groups import own_cards
from lambent.launcher import Launch
from matching import assert_close, assert_weights_match
from safetensors.torch import load_file
from this_machine import free_port
from tiny_models import job_with_dropout

import lambent
from lambent import devices


@pytest.fixture
def job(tmp_path):
    return job_with_dropout(tmp_path) | {"steps": 10**6}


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
