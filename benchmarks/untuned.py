"""Sizes and settings that nothing was tuned on, each beside plain PyTorch."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import contenders
import timm.optim
import torch
import transformers
from shapes import llama
from timing import Machine, Task, alternate, heading, row
from torch import Tensor
from torch.nn import functional

import lambent
from lambent import ops

Pair = tuple[str, Task, Task]

_GPT2 = transformers.GPT2Config(
    vocab_size=5003,
    n_embd=330,
    n_layer=3,
    n_head=5,
    bos_token_id=0,
    eos_token_id=0,
    use_cache=False,
)
_STEPS = [
    ("GPT-2 of width 330", _GPT2, 3, 333),
    ("Llama with heads of 40", llama(3001, 360, 3, 9, 3, 1000), 5, 171),
    ("Llama with heads of 128", llama(3001, 512, 2, 4, 4, 1376), 1, 3000),
    ("Llama of width 1,024", llama(8000, 1024, 2, 8, 2, 2816), 1, 16),
    ("Llama of 40 layers of 64", llama(500, 64, 40, 2, 1, 170), 1, 32),
    ("Llama on short rows", llama(3001, 256, 3, 4, 4, 700), 96, 9),
]
_ATTENTION = [
    (1, 8, 1500, 40),
    (2, 6, 333, 72),
    (1, 4, 2500, 128),
    (256, 8, 12, 64),
    (1, 4, 32, 96),
]


def _steps(machine: Machine) -> Iterator[Pair]:
    for name, config, batch, length in _STEPS:
        with contenders.job_folder(config, batch, length) as folder:
            ours = contenders.ours(folder, precision=machine.precision)
            theirs = contenders.eager(folder, precision=machine.precision)
            yield f"A step: {name}, {batch} x {length}", ours, theirs


def _both_passes(function: Callable[..., Tensor], *inputs: Tensor) -> Task:
    leaves = [x.detach().requires_grad_() for x in inputs]
    given = torch.randn_like(function(*leaves))
    return lambda: torch.autograd.grad(function(*leaves), leaves, given)


def _operations(machine: Machine) -> Iterator[Pair]:
    def pair(name: str, ours: Any, theirs: Any, *shapes: tuple[int, ...]) -> Pair:
        inputs = [torch.randn(shape, dtype=machine.dtype) for shape in shapes]
        title = f"{name} on {' x '.join(map(str, shapes[0]))}"
        return title, _both_passes(ours, *inputs), _both_passes(theirs, *inputs)

    causal = partial(functional.scaled_dot_product_attention, is_causal=True)
    for shape in _ATTENTION:
        yield pair("attention", ops.attention, causal, shape, shape, shape)
    for rows, width in [(3001, 1030), (7, 330)]:
        yield from _row_operations(pair, rows, width)


def _row_operations(pair: Callable[..., Pair], rows: int, width: int) -> Iterator[Pair]:
    x, vector = (rows, width), (width,)
    labels, angles = torch.randint(5003, (rows,)), torch.randn(rows, 20)
    cos, sin = angles.cos(), angles.sin()

    def rotary(q: Tensor) -> Tensor:
        a, b = q.chunk(2, -1)
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(q.dtype)

    def swiglu(x: Tensor) -> Tensor:
        gate, up = x.chunk(2, -1)
        return functional.silu(gate) * up

    norm = lambda x, w, b: functional.layer_norm(x, vector, w, b)  # noqa: E731
    yield pair("layer_norm", ops.layer_norm, norm, x, vector, vector)
    yield pair("rms_norm", ops.rms_norm, lambda x, w: functional.rms_norm(x, vector, w), x, vector)
    yield pair(
        "bias_activation", ops.bias_activation, lambda x, b: functional.gelu(x + b), x, vector
    )
    yield pair("swiglu", ops.swiglu, swiglu, x)
    yield pair("rotary", partial(ops.rotary, cos=cos, sin=sin), rotary, (1, 6, rows, 40))
    yield pair(
        "linear_cross_entropy",
        partial(ops.linear_cross_entropy, labels=labels),
        lambda x, w: functional.cross_entropy((x @ w.T).float(), labels),
        x,
        (5003, width),
    )


def _optimizers(_: Machine) -> Iterator[Pair]:
    peers: dict[str, Any] = {
        "LAMB": partial(timm.optim.Lamb, max_grad_norm=None),
        "LARS": partial(timm.optim.Lars, momentum=0.9, weight_decay=1e-4),
        "AdamW": partial(torch.optim.AdamW, fused=True),
        "SGD": partial(torch.optim.SGD, momentum=0.9, fused=True),
    }
    for count, size in [(4000, 37), (3, 1001)]:
        parameters = [torch.nn.Parameter(torch.randn(size)) for _ in range(count)]
        for parameter in parameters:
            parameter.grad = torch.randn(size)
        for name, peer in peers.items():
            ours, theirs = (k(parameters, lr=1e-4) for k in (getattr(lambent.optim, name), peer))
            yield f"{name} on {count:,} tensors of {size:,}", ours.step, theirs.step


@contextmanager
def _one_thread() -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def _repeat(task: Task, calls: int) -> None:
    for _ in range(calls):
        task()


def _speed_ups(machine: Machine, rounds: int) -> dict[str, float]:
    found = {}
    for kind in (_steps, _operations, _optimizers):
        for name, *tasks in kind(machine):
            once = max(alternate(dict(zip("ab", tasks, strict=True)), 1, warm_ups=1).values())
            calls = max(int(0.03 / once), 1)
            loops = [partial(_repeat, task, calls) for task in tasks]
            ours, theirs = alternate(dict(zip("ab", loops, strict=True)), rounds, 0).values()
            found[name] = theirs / ours
    return found


def run(machine: Machine, rounds: int) -> None:
    wide = Machine(precision="fp32")
    columns = {machine.precision: _speed_ups(machine, rounds), "fp32": _speed_ups(wide, rounds)}
    with _one_thread():
        columns["One thread"] = _speed_ups(machine, rounds)
    # These limits are read once, as a process starts.
    limits = {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"}
    limits["MKL_ENABLE_INSTRUCTIONS"] = "AVX2"
    printed = subprocess.check_output(
        [sys.executable, __file__, str(rounds)], env=os.environ | limits
    )
    names = list(columns["fp32"])
    columns["AVX2 only"] = dict(zip(names, map(float, printed.split()), strict=True))
    heading("Speed-ups on sizes that nothing was tuned on", ["", *columns])
    for name in names:
        row([name, *(f"{column[name]:.2f}x" for column in columns.values())])


if __name__ == "__main__":
    print(*_speed_ups(Machine(), int(sys.argv[1])).values())
