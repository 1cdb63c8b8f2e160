"""Frames as mp4, GIF or .npy, two clips side by side, and a picture of a schedule."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from lambent.errors import Error

Frames = NDArray[np.uint8]
_MANY_COLOURS = 1 << 15


def check_writable(path: Path) -> None:
    """Before the slow work."""
    if path.is_dir() or not os.access(path.absolute().parent, os.W_OK):
        raise Error(f"cannot write {path}; name a file in a folder that exists.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write, which takes the place of `path` only if all goes well."""
    draft = path.absolute().with_name(f".{path.name}.{os.getpid()}{path.suffix}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _for_gif(frame: Frames) -> Image.Image:
    """Pillow's own choice of palette is slow among very many colours."""
    picture = Image.fromarray(frame)
    stride = math.isqrt(picture.width * picture.height // _MANY_COLOURS)
    if stride < 2 or picture.getcolors(_MANY_COLOURS):
        return picture
    palette = Image.fromarray(frame[::stride, ::stride]).quantize(method=Image.Quantize.FASTOCTREE)
    return picture.quantize(palette=palette, dither=Image.Dither.NONE)


def write(frames: Frames, path: Path, fps: int) -> None:
    with replacing(path) as draft:
        if path.suffix == ".npy":
            np.save(draft, frames)
        elif path.suffix == ".gif":
            first, *rest = map(_for_gif, frames)
            first.save(draft, save_all=True, append_images=rest, duration=1000 / fps, loop=0)
        else:
            import av

            with av.open(str(draft), "w") as file:
                stream = file.add_stream("libx264", fps, {"crf": "16"})
                codec = stream.codec_context
                codec.height, codec.width = frames.shape[1:3]
                for frame in frames:
                    file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
                file.mux(stream.encode())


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
