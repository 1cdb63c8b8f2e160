""".npy files that are written in a stream."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike


@contextmanager
def growing_array(path: Path, dtype: str, *row: int) -> Iterator[Callable[[ArrayLike], object]]:
    """Yields a function that appends rows of this shape."""

    def write_header(length: int) -> None:  # NumPy leaves room in it for any length
        header = {"descr": dtype, "fortran_order": False, "shape": (length, *row)}
        np.lib.format.write_array_header_1_0(file, header)

    with path.open("wb") as file:
        write_header(0)
        start = file.tell()
        yield lambda values: file.write(np.asarray(values, dtype).tobytes())
        length = (file.tell() - start) // (np.dtype(dtype).itemsize * math.prod(row))
        file.seek(0)
        write_header(length)
