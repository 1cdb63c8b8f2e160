"""A whole training step: forward, backward, clipping and the update. Peers get fused AdamW."""

import json
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from timing import Machine, Task, heading, row
from workers import Workers

_CASES = [("GPT-2", 2, 1024), ("SmolLM2-135M", 2, 1024), ("Llama, 4 layers of 256", 7, 200)]


def write_job(folder: Path, config: Any, batch: int, length: int) -> None:
    config.save_pretrained(folder)
    np.save(
        folder / "ids.npy",
        np.random.default_rng(0).integers(config.vocab_size, size=(batch, length)),
    )


def prepare_ours(folder: Path) -> Task:
    from lambent.inputs import JobFiles
    from lambent.native import core
    from lambent.options import resolve

    batch = len(np.load(folder / "ids.npy"))
    options = resolve(
        "train",
        {
            "model": folder,
            "data": folder / "ids.npy",
            "out": tempfile.mkdtemp(dir=folder),
            "batch": batch,
            "micro_batch": batch,
            "steps": 10000,
            "eval_split": 0,
            "device": "cpu",
        },
    )
    return core.Trainer(
        core.TrainJob(json.dumps(options), JobFiles(options).for_core(), None), core.Cluster()
    ).step


def peer_model(folder: Path) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    return transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.from_pretrained(folder)
    ).train()


def peer_step(model: Any, ids: torch.Tensor, precision: str) -> Task:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)

    def step() -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            loss = model(input_ids=ids, labels=ids).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return step


def prepare_peer(folder: Path, precision: str, compiled: bool) -> Task:
    model = peer_model(folder)
    ids = torch.from_numpy(np.load(folder / "ids.npy"))
    return peer_step(torch.compile(model) if compiled else model, ids, precision)


def run(machine: Machine, rounds: int) -> None:
    from shapes import CONFIGS, needed_operations

    heading(
        "A training step",
        [
            "Model, batch x length",
            "s",
            "Eager s",
            "torch.compile s",
            "Speed-up",
            "Share of the matrix rate",
            "Peak GiB",
            "Share of eager's",
        ],
    )
    for name, batch, length in _CASES:
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            write_job(folder, CONFIGS[name], batch, length)
            workers = {
                "ours": stack.enter_context(Workers(prepare_ours, folder)),
                "eager": stack.enter_context(
                    Workers(prepare_peer, folder, machine.precision, False)
                ),
                "compiled": stack.enter_context(
                    Workers(prepare_peer, folder, machine.precision, True)
                ),
            }
            seconds, rate = machine.beside_product(workers, rounds)
            peak, eager_peak = (workers[who].peak_bytes() for who in ("ours", "eager"))
        ours, eager, compiled = seconds.values()
        share = needed_operations(CONFIGS[name], batch, length) / ours / rate
        row(
            [
                f"{name}, {batch} x {length}",
                f"{ours:.3f}",
                f"{eager:.3f}",
                f"{compiled:.3f}",
                f"{min(eager, compiled) / ours:.2f}x",
                f"{share:.0%} of {rate / 1e9:.0f} GFLOP/s",
                f"{peak / 2**30:.2f}",
                f"{peak / eager_peak:.0%}",
            ]
        )
