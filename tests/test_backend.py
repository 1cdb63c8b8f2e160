"""torch.distributed on the shared-memory backend."""

import copy
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from lambent.distributed import launch
from matching import distance
from torch.distributed.fsdp import fully_shard

import lambent

SIZES = [0, 1, 1000, 300_001]  # the last takes several rounds


def values(rank, size, dtype=torch.float32):
    return (torch.randn(size, generator=torch.Generator().manual_seed(rank)) * 5).to(dtype)


def everyones(size, dtype=torch.float32):
    return [values(rank, size, dtype) for rank in range(dist.get_world_size())]


def mine(size, dtype=torch.float32):
    return values(dist.get_rank(), size, dtype)


def in_order(parts):
    """The sum in rank order, in fp32 or wider, rounded once."""
    wide = (
        torch.promote_types(parts[0].dtype, torch.float32)
        if parts[0].is_floating_point()
        else parts[0].dtype
    )
    return sum(part.to(wide) for part in parts).to(parts[0].dtype)


def check_reductions():
    rank, world = dist.get_rank(), dist.get_world_size()
    for dtype in (torch.float32, torch.bfloat16, torch.float16, torch.float64, torch.int64):
        for size in SIZES:
            dist.all_reduce(x := mine(size, dtype))
            assert x.equal(in_order(everyones(size, dtype)))
            dist.reduce_scatter(x, list(mine(size * world, dtype).view(world, size)))
            assert x.equal(in_order(everyones(size * world, dtype)).view(world, size)[rank])
    stacked = torch.stack(everyones(50))
    for name, expected in {
        "AVG": in_order(stacked) / world,
        "MAX": stacked.amax(0),
        "MIN": stacked.amin(0),
        "PRODUCT": stacked.prod(0),
    }.items():
        dist.all_reduce(x := mine(50), getattr(dist.ReduceOp, name))
        assert x.allclose(expected)
    dist.all_reduce(bits := torch.tensor([1 << rank]), dist.ReduceOp.BOR)
    assert bits.item() == (1 << world) - 1
    dist.reduce(x := mine(50), dst=world - 1)
    assert x.equal(in_order(stacked) if rank == world - 1 else mine(50))


def check_movements():
    rank, world = dist.get_rank(), dist.get_world_size()
    for size in SIZES:
        dist.all_gather(parts := list(torch.empty(world, size)), mine(size))
        assert torch.cat(parts).equal(torch.cat(everyones(size)))
        dist.broadcast(x := mine(size), src=world - 1)
        assert x.equal(values(world - 1, size))
        dist.gather(mine(size), parts := [p.zero_() for p in parts] if rank == 0 else None)
        dist.scatter(x, parts)
        assert x.equal(mine(size))

        def rows(source, size=size):  # uneven, and some empty
            return [(source + 2 * to) % 3 * size for to in range(world)]

        expected = [values(r, sum(rows(r))).split(rows(r))[rank] for r in range(world)]
        out = torch.empty(sum(map(len, expected)))
        dist.all_to_all_single(out, mine(sum(rows(rank))), list(map(len, expected)), rows(rank))
        assert out.equal(torch.cat(expected))
    dist.all_gather_object(objects := [None] * world, {"rank": rank})
    assert objects == [{"rank": r} for r in range(world)]


def check_messages():
    rank, world = dist.get_rank(), dist.get_world_size()
    sends = [dist.isend(mine(size), (rank + 1) % world) for size in SIZES]  # all send first
    for size in SIZES:
        dist.recv(x := torch.empty(size), (rank - 1) % world)
        assert x.equal(values((rank - 1) % world, size))
    assert all(send.wait() for send in sends)


def check_strides_futures_and_subgroups():
    rank, world = dist.get_rank(), dist.get_world_size()
    grid = mine(600).view(20, 30).requires_grad_()
    dist.all_reduce(grid.data[:, ::2])
    assert grid[:, ::2].equal(in_order(everyones(600)).view(20, 30)[:, ::2])
    assert grid[:, 1::2].equal(mine(600).view(20, 30)[:, 1::2])
    works = [dist.all_reduce(mine(size), async_op=True) for size in SIZES]
    for size, work in reversed(list(zip(SIZES, works, strict=True))):
        assert work.get_future().wait()[0].equal(in_order(everyones(size)))

    def reduce_again(future):  # as DDP's PowerSGD hook does
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()

    time.sleep(0.1 if rank == 0 else 0)  # so that the others' callbacks run on their workers
    assert (
        dist.all_reduce(torch.ones(1), async_op=True).get_future().then(reduce_again).wait()[0]
        == world**2
    )
    ends = dist.new_group([0, world - 1])
    if rank in (0, world - 1):
        dist.all_reduce(x := mine(9), group=ends)
        assert x.equal(values(0, 9) + values(world - 1, 9))


@pytest.mark.parametrize("ranks", [2, 3, 5])
@pytest.mark.parametrize(
    "check",
    [check_reductions, check_movements, check_messages, check_strides_futures_and_subgroups],
)
def test_collectives(check, ranks):
    launch(check, ranks, timeout=60)


@pytest.mark.parametrize("wrap", [torch.nn.parallel.DistributedDataParallel, fully_shard])
@pytest.mark.parametrize("kind", [lambent.optim.LAMB, lambent.optim.LARS])
def test_ddp_and_fsdp2_train_as_one_process(wrap, kind):
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Linear(8, 31), torch.nn.Tanh(), torch.nn.Linear(31, 2)
    )  # a shard is empty
    x = torch.randn(12, 8)

    def train(trained, batch):
        optimizer = kind(trained.parameters(), lr=0.1, max_grad_norm=0.1)
        for _ in range(4):
            optimizer.zero_grad()
            trained(batch).square().mean().backward()
            optimizer.step()
        return [getattr(p, "full_tensor", p.detach)().detach() for p in trained.parameters()]

    initial = [p.detach().clone() for p in model.parameters()]
    expected = train(copy.deepcopy(model), x)
    for weights in launch(lambda: train(wrap(model), x.chunk(3)[dist.get_rank()]), 3, timeout=60):
        for ours, theirs, start in zip(weights, expected, initial, strict=True):
            assert distance(ours - start, theirs - start) < 1e-3


def test_a_script_under_torchrun_needs_only_the_name(tmp_path):
    (tmp_path / "script.py").write_text(
        "import torch, torch.distributed as dist, lambent\n"
        "dist.init_process_group('lambent')\n"
        "dist.all_reduce(x := torch.ones(1))\n"
        "assert x.item() == 2\n"
        "dist.destroy_process_group()\n"
        "dist.init_process_group('lambent')\n"
        "dist.barrier()\n"
    )
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    subprocess.run([*command, tmp_path / "script.py"], check=True, timeout=100)


def test_its_memory_is_private_reserved_and_nameless():
    def named():
        return set(re.findall(r"/dev/shm/\S+", Path("/proc/self/maps").read_text()))

    inherited = named()

    def memory():
        assert named() <= inherited
        links = [path for path in Path("/proc/self/fd").iterdir() if path.exists()]
        return [path.stat() for path in links if "memfd:lambent" in str(path.readlink())]

    for files in launch(memory, 2):
        assert files
        assert all(
            f.st_mode & 0o777 == 0o600 and f.st_nlink == 0 and f.st_blocks * 512 >= f.st_size
            for f in files
        )


def test_a_waiting_rank_sleeps():
    def wait_for_the_first():
        time.sleep(1 if dist.get_rank() == 0 else 0)
        start = time.process_time()
        dist.barrier()
        return time.process_time() - start

    assert max(launch(wait_for_the_first, 2)) < 0.3


@pytest.mark.parametrize(
    "call", [dist.all_reduce, lambda x: dist.recv(x, 1)], ids=["collective", "receive"]
)
def test_a_dead_peer_is_noticed_though_its_child_lives(tmp_path, call):
    script = tmp_path / "store"

    def rank(number):
        if pid := os.fork():
            return pid
        try:
            dist.init_process_group(
                "lambent", store=dist.FileStore(str(script), -1), rank=number, world_size=2
            )
            if number == 1 and os.fork():
                os.kill(os.getpid(), signal.SIGKILL)
            while number == 1 and not (tmp_path / "error").exists():  # as a data loader would
                time.sleep(0.1)
            call(torch.ones(1)) if number == 0 else None
        except RuntimeError as error:
            (tmp_path / "error").write_text(str(error))
        finally:
            os._exit(0)

    for pid in [rank(0), rank(1)]:
        os.waitpid(pid, 0)
    assert (tmp_path / "error").read_text() == "rank 1 has stopped."


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda r: dist.all_reduce(torch.ones(1 + r)),
            r"out of step: rank \d called all_reduce sum of Float on \d bytes",
        ),
        (lambda r: dist.all_reduce(torch.ones(1)) if r else dist.barrier(), "out of step"),
        (
            lambda r: dist.all_to_all_single(torch.ones(2 + 2 * r), torch.ones(2)),
            "sent 4 bytes to rank 1, which expected 8",
        ),
        (
            lambda r: dist.recv(torch.ones(2), 0) if r else dist.send(torch.ones(3), 1),
            "sent 12 bytes with tag 0 next, not 8",
        ),
        (
            lambda r: dist.all_reduce(torch.ones(1), dist.ReduceOp.BAND),
            "cannot take the and of Float",
        ),
        (lambda r: dist.all_reduce(torch.ones(1).expand(4)), "expanded tensor"),
        (lambda r: time.sleep(60 * r), "rank 1 did not answer within 1 s"),
    ],
)
def test_misuse_is_an_error_and_not_a_hang(call, message):
    with pytest.raises(lambent.Error, match=message):
        launch(lambda: call(dist.get_rank()), 2, timeout=1 if "within" in message else 60)
