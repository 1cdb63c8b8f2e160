"""A rank's memory and traffic under each layout, and one very long sequence."""

import json
from pathlib import Path
from typing import Any

import contenders
from lambent.distributed import fork
from lambent.native import core
from shapes import CONFIGS
from timing import Machine, heading, row


def _resident(field: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


def _measure(name: str, batch: int, length: int, steps: int = 2, **layout: Any) -> dict[str, Any]:
    """The last step's line, with the bytes of the state and of the process before it had any."""

    def on_rank(cluster: core.Cluster) -> dict[str, Any]:
        inherited, process = core.pooled_bytes(), _resident("VmRSS")
        trainer = core.Trainer(job, cluster)
        state = core.pooled_bytes() - inherited
        line: dict[str, Any] = [json.loads(trainer.step()) for _ in range(steps)][-1]
        return line | {"peak": line["peak_bytes"] - inherited, "state": state, "process": process}

    with contenders.job_folder(CONFIGS[name], batch, length) as folder:
        job = contenders.plan(folder, **layout)
        return fork(on_rank, job.ranks, 1800)[0]


def _memory(name: str, batch: int, length: int, layouts: list[dict[str, Any]]) -> None:
    heading(
        f"A rank's MiB: {name}, {batch} x {length}",
        [
            "Layout",
            "State",
            "The rest, at the peak",
            "Falls",
            "All tensors",
            "Falls",
            "The process itself",
        ],
    )
    alone = _measure(name, batch, length)
    for layout in [{}, *layouts]:
        m = _measure(name, batch, length, **layout) if layout else alone
        rest, whole_rest = m["peak"] - m["state"], alone["peak"] - alone["state"]
        label = ", ".join(f"{key} {value}" for key, value in layout.items()) or "one process"
        row(
            [
                label,
                f"{m['state'] >> 20}",
                f"{rest >> 20}",
                f"{whole_rest / rest:.2f}x",
                f"{m['peak'] >> 20}",
                f"{alone['peak'] / m['peak']:.2f}x",
                f"{m['process'] >> 20}",
            ]
        )


def run(_: Machine, _rounds: int) -> None:
    core.empty_cache()
    _memory("Llama, 24 layers of 512", 4, 2, [{"ranks": 4, "zero": zero} for zero in range(4)])
    _memory(
        "Llama, 8 layers of 768",
        1,
        8192,
        [{"sequence": 4, "sequence_mode": m} for m in ("ulysses", "ring")],
    )
    _memory("Llama, 24 layers of 512", 2, 2048, [{"tensor": grid} for grid in ("2x2", "1x4")])

    grids = ["1x4", "2x2", "1x16", "4x4"]
    heading(
        "MiB that a rank sends in a step: GPT-2, 4 layers of 256, sequences of 64",
        ["Tokens", *grids],
    )
    for batch in (4, 8, 16, 32, 64):
        sent = [
            _measure("GPT-2, 4 layers of 256", batch, 64, 1, tensor=grid)["sent_bytes"]
            for grid in grids
        ]
        row([f"{batch * 64:,}", *(f"{count / 2**20:.1f}" for count in sent)])

    heading(
        "One sequence of 131,072 tokens, full attention: Llama, 2 layers of 128",
        ["Layout", "s a step", "Loss at step 2", "A rank's peak MiB"],
    )
    m = _measure("Llama, 2 layers of 128", 1, 131072, sequence=4)
    row(["sequence 4", f"{m['seconds']:.0f}", f"{m['loss']:.3f}", f"{m['peak'] >> 20}"])
