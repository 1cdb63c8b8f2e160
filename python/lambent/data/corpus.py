"""Tokenises text once, in a stream, into a cached .npy of ids and one of document ends."""

import itertools
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from lambent import cache, display
from lambent.data.arrays import growing_array
from lambent.data.sources import Document, Source
from lambent.data.tokenizer import Tokenizer
from lambent.errors import Error

_FORMAT = 2
_MOST_UNKNOWN = 0.25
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


def cached_tokens(
    sources: Sequence[Source], tokenizer: Tokenizer, how: list[Any], fill: Callable[[Path], None]
) -> Path:
    """The token file that fill() writes from these sources."""
    key = [_FORMAT, tokenizer.backend.to_str(), tokenizer.start, tokenizer.end, *how]
    key += [*(s.kind for s in sources), *cache.digests(s.path for s in sources)]
    return cache.folder("tokens", key, lambda folder: fill(folder / "tokens.npy")) / "tokens.npy"


@contextmanager
def token_writer(
    file: Path, tokenizer: Tokenizer, sources: Sequence[Source]
) -> Iterator[Callable[[list[int], list[int]], None]]:
    """Yields add(ids, where documents end among them)."""
    small = max(tokenizer.backend.get_vocab().values()) < 1 << 16
    marker = tokenizer.wrapper.unk_token_id
    counts = marker is not None and marker not in tokenizer.start + tokenizer.end
    total = unknown = borders = 0

    def add(ids: list[int], ends: list[int]) -> None:
        nonlocal total, unknown, borders
        add_tokens(ids)
        add_ends([total + end for end in ends])
        total += len(ids)
        unknown += ids.count(marker) if counts else 0
        borders += len(ends) * len(tokenizer.start + tokenizer.end)
        show(f"{total:,} tokens")

    with (
        growing_array(file, "<u2" if small else "<u4") as add_tokens,
        growing_array(file.with_suffix(".ends.npy"), "<i8") as add_ends,
        display.activity("tokenising") as show,
    ):
        yield add
    data = f"{sources[0].path}{' and the files with it' if len(sources) > 1 else ''}"
    if total < 2:
        raise Error(f"there is no text in {data}.")
    if (share := unknown / max(total - borders, 1)) > _MOST_UNKNOWN:
        raise Error(
            f"{share:.0%} of the tokens in {data} are unknown to the tokenizer; use a model for "
            "this language, or --from-scratch with --tokenizer new."
        )


def tokenise(sources: Sequence[Source], tokenizer: Tokenizer, field: str) -> Path:
    def fill(file: Path) -> None:
        documents = (document for source in sources for document in source.documents(field))
        pieces = (piece for document in documents for piece in cut(document, tokenizer))
        with token_writer(file, tokenizer, sources) as add:
            for ids, ends in _encode(pieces, tokenizer):
                add(ids, ends)

    return cached_tokens(sources, tokenizer, [field], fill)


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
