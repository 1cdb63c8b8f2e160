"""Tokenises text once, in a stream, into a cached .npy of ids and one of document ends."""

import itertools
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lambent import cache, display
from lambent.data.sources import Document, Source
from lambent.data.tokenizer import Tokenizer
from lambent.errors import Error

_FORMAT = 1
_PIECE = 16384  # characters: long documents are cut, so that all cores share them
_BATCH = 1 << 20
_MARGIN = 64
_WORD_END = re.compile(r"\S(?=\s)")


class Piece(NamedTuple):
    """Part of a document. It starts with some context, whose `repeated` tokens are dropped."""

    text: str
    repeated: int
    first: bool
    last: bool


def tokenise(sources: Sequence[Source], tokenizer: Tokenizer, field: str) -> Path:
    def fill(folder: Path) -> None:
        documents = (document for source in sources for document in source.documents(field))
        pieces = (piece for document in documents for piece in cut(document, tokenizer))
        small = max(tokenizer.backend.get_vocab().values()) < 1 << 16
        total = 0
        with (
            _growing_array(folder / "tokens.npy", "<u2" if small else "<u4") as add_tokens,
            _growing_array(folder / "tokens.ends.npy", "<i8") as add_ends,
            display.activity("tokenising") as show,
        ):
            for ids, ends in _encode(pieces, tokenizer):
                add_tokens(ids)
                add_ends([total + end for end in ends])
                total += len(ids)
                show(f"{total:,} tokens")
        if total < 2:
            raise Error(f"{sources[0].path} and the files with it have no text.")

    key = [_FORMAT, tokenizer.backend.to_str(), tokenizer.start, tokenizer.end, field]
    key += [*(s.kind for s in sources), *cache.digests(s.path for s in sources)]
    return cache.folder("tokens", key, fill) / "tokens.npy"


def cut(document: Document, tokenizer: Tokenizer, size: int = _PIECE) -> Iterator[Piece]:
    """Pieces whose tokens, joined, are those of the whole document."""
    text, repeated, first = "", 0, True
    for block in document:
        text += block
        start = 0
        while len(text) - start > 2 * size:
            at, context = _clean_cut(text, start + size, size // 2, tokenizer)
            yield Piece(text[start:at], repeated, first, last=False)
            start, repeated, first = at - _MARGIN, context, False
        text = text[start:]
    yield Piece(text, repeated, first, last=True)


def _clean_cut(text: str, near: int, reach: int, tokenizer: Tokenizer) -> tuple[int, int]:
    """A place that no token spans, and the number of tokens in the margin before it."""
    word_ends = (match.end() for match in _WORD_END.finditer(text, near, near + reach))
    for at in itertools.chain(itertools.islice(word_ends, 16), range(near, near + _MARGIN)):
        before = tokenizer.encode(text[at - _MARGIN : at])
        if tokenizer.encode(text[at - _MARGIN : at + _MARGIN])[: len(before)] == before:
            return at, len(before)
    return near, len(tokenizer.encode(text[near - _MARGIN : near]))


def _encode(pieces: Iterable[Piece], tokenizer: Tokenizer) -> Iterator[tuple[list[int], list[int]]]:
    """The ids and the document ends of each batch. Reading goes on while batches are encoded."""

    def encode(batch: list[Piece]) -> tuple[list[int], list[int]]:
        texts = [piece.text for piece in batch]
        ids: list[int] = []
        ends = []
        encodings = tokenizer.backend.encode_batch_fast(texts, add_special_tokens=False)
        for piece, encoding in zip(batch, encodings, strict=True):
            ids += tokenizer.start + encoding.ids if piece.first else encoding.ids[piece.repeated :]
            if piece.last:
                ids += tokenizer.end
                ends.append(len(ids))
        return ids, ends

    with ThreadPoolExecutor(2) as threads:
        running: deque[Future[tuple[list[int], list[int]]]] = deque()
        batch, size = [], 0
        for piece in pieces:
            batch.append(piece)
            if (size := size + len(piece.text)) >= _BATCH:
                running.append(threads.submit(encode, batch))
                batch, size = [], 0
                if len(running) > 2:
                    yield running.popleft().result()
        running.append(threads.submit(encode, batch))
        yield from (future.result() for future in running)


@contextmanager
def _growing_array(path: Path, dtype: str) -> Iterator[Callable[[ArrayLike], object]]:
    def write_header(length: int) -> None:  # NumPy leaves room in it for any length
        header = {"descr": dtype, "fortran_order": False, "shape": (length,)}
        np.lib.format.write_array_header_1_0(file, header)

    with path.open("wb") as file:
        write_header(0)
        start = file.tell()
        yield lambda values: file.write(np.asarray(values, dtype).tobytes())
        length = (file.tell() - start) // np.dtype(dtype).itemsize
        file.seek(0)
        write_header(length)
