"""A run's metrics as TensorBoard events and as a picture."""

import json
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

Line = dict[str, Any]


@contextmanager
def tensorboard(run: Path) -> Iterator[Callable[[Line], None]]:
    """Yields a function that records each line of metrics, after those that the run has."""
    from tensorboard.summary import Writer

    def record(line: Line) -> None:
        ratios = {f"trust_ratios/{kind}": r for kind, r in line.get("trust_ratios", {}).items()}
        if line["step"] > 100 and line["step"] % 10:  # an event costs 0.1 ms, and ratios are many
            ratios = {}
        for name, value in (line | ratios).items():
            if name != "step" and isinstance(value, int | float):
                writer.add_scalar(name, value, line["step"])

    folder = (run / "tensorboard").absolute()  # so that no folder's name is taken for a URL
    for events in folder.glob("events.out.tfevents.*"):  # they may go past the checkpoint
        events.unlink()
    with closing(Writer(str(folder))) as writer:
        for line in read_metrics(run):
            record(line)
        yield record


def read_metrics(run: Path) -> list[Line]:
    with (run / "metrics.jsonl").open() as file:
        return [json.loads(line) for line in file]


def draw(lines: list[Line], picture: Path) -> None:
    from matplotlib.figure import Figure

    def series(key: str, rows: list[Line]) -> tuple[list[int], list[float]]:
        present = [row for row in rows if row.get(key) is not None]
        return [row["step"] for row in present], [row[key] for row in present]

    ratios = [
        line["trust_ratios"] | {"step": line["step"]} for line in lines if "trust_ratios" in line
    ]
    figure = Figure(figsize=(12 if ratios else 6, 4), layout="constrained")
    panels = figure.subplots(1, 2 if ratios else 1, squeeze=False)[0]
    panels[0].plot(*series("loss", lines), linewidth=1, label="training")
    if (held_out := series("eval_loss", lines))[0]:
        panels[0].plot(*held_out, "o-", label="held out")
    panels[0].set(title="Loss", xlabel="step")
    panels[0].legend()
    if ratios:
        for kind in sorted(ratios[0].keys() - {"step"}):
            panels[1].plot(*series(kind, ratios), linewidth=1, label=kind)
        panels[1].set(title="Trust ratio, median over the blocks", xlabel="step", yscale="log")
        panels[1].legend(fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
    for panel in panels:
        panel.grid(alpha=0.3)
    figure.savefig(picture, dpi=110)
