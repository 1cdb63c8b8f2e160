"""What --compare shows: two clips side by side, and a picture of the schedule."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from lambent.video.files import Frames, replacing


def side_by_side(clips: Sequence[Frames], captions: Sequence[str]) -> Frames:
    """Small clips are enlarged, so that their captions fit."""
    zoom = -(-256 // clips[0].shape[2])
    panels = []
    for clip, caption in zip(clips, captions, strict=True):
        large = clip.repeat(zoom, 1).repeat(zoom, 2)
        strip = Image.new("RGB", (large.shape[2], 48), "white")
        ImageDraw.Draw(strip).text((8, 6), caption, "black", ImageFont.load_default(14))
        labelled = np.concatenate([np.repeat(np.asarray(strip)[None], len(clip), 0), large], 1)
        panels.append(np.pad(labelled, ((0, 0), (0, 0), (2, 2), (0, 0)), constant_values=255))
    return np.concatenate(panels, 2)


def draw_schedule(rows: Sequence[tuple[str, int, str]], steps: int, path: Path) -> None:
    from matplotlib.colors import ListedColormap
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    actions = {
        "c": ("computed", "#023047"),
        "r": ("reused", "#8ecae6"),
        "l": ("linear forecast", "#ffb703"),
        "q": ("quadratic forecast", "#90be6d"),
    }
    blocks: dict[tuple[str, str], list[int]] = {}
    for kind, block, row in rows or [("stack", 0, "c" * steps)]:
        blocks.setdefault((kind, row), []).append(block)
    figure = Figure(figsize=(10, 1.3 + 0.4 * len(blocks)), layout="constrained")
    axes = figure.subplots()
    cells = [[list(actions).index(action) for action in row] for _, row in blocks]
    axes.pcolormesh(
        cells,
        cmap=ListedColormap([colour for _, colour in actions.values()]),
        vmin=0,
        vmax=3,
        edgecolor="white",
    )
    labels = [
        "all blocks" if kind == "stack" else f"{kind}, blocks {b[0]}-{b[-1]}"
        for (kind, _), b in blocks.items()
    ]
    axes.set(
        xlabel="step",
        yticks=np.arange(len(blocks)) + 0.5,
        yticklabels=labels,
        ylim=(len(blocks), 0),
    )
    figure.legend(
        handles=[Patch(label=name, color=colour) for name, colour in actions.values()],
        loc="outside upper center",
        ncols=4,
    )
    with replacing(path) as draft:
        figure.savefig(draft, dpi=110)
