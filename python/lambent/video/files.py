"""Writes frames as mp4, GIF or .npy."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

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
