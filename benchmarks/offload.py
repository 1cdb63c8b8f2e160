"""A model whose state is five times the memory that it may take, beside the disk's own speed."""

import mmap
import os
import tempfile
import time
from functools import partial
from pathlib import Path

import contenders
from shapes import CONFIGS
from timing import Machine, alternate, heading, row
from workers import Workers

_MODEL, _BATCH, _LENGTH = "Llama, 24 layers of 2,048", 4, 512
_BLOCK, _BLOCKS = 64 << 20, 64


def _disk_seconds(folder: Path) -> list[float]:
    """To write 4 GiB and to read it, past the page cache."""
    block = mmap.mmap(-1, _BLOCK)
    block.write(os.urandom(_BLOCK))
    with tempfile.NamedTemporaryFile(dir=folder) as file:
        os.posix_fallocate(file.fileno(), 0, _BLOCK * _BLOCKS)
        descriptor, seconds = os.open(file.name, os.O_RDWR | os.O_DIRECT), []
        for move in (os.pwritev, os.preadv):
            start = time.perf_counter()
            for index in range(_BLOCKS):
                move(descriptor, [block], index * _BLOCK)
            seconds.append(time.perf_counter() - start)
        os.close(descriptor)
    return seconds


def run(_: Machine, rounds: int) -> None:
    columns = ["s a step", "Tokens/s", "Peak GiB", "GB read", "GB written"]
    heading(
        f"--offload disk --memory 4GiB: {_MODEL}, {_BATCH} x {_LENGTH}",
        [*columns, "The disk: GB/s read", "Written", "s for those bytes"],
    )
    with contenders.job_folder(CONFIGS[_MODEL], _BATCH, _LENGTH) as folder:
        options = {"offload": "disk", "memory": "4GiB", "recompute": True, "micro_batch": None}
        with Workers(partial(contenders.ours, folder, **options)) as worker:
            worker()
            before = worker.disk_bytes()
            seconds = alternate({"step": worker}, rounds, warm_ups=0)["step"]
            read, written = (
                (b - a) / rounds / 1e9 for a, b in zip(before, worker.disk_bytes(), strict=True)
            )
            peak = worker.peak_bytes() / 2**30
        writing, reading = (_BLOCK * _BLOCKS / 1e9 / s for s in _disk_seconds(folder))
    figures = [seconds, _BATCH * _LENGTH / seconds, peak, read, written, reading, writing]
    row([f"{x:.3g}" for x in (*figures, read / reading + written / writing)])
