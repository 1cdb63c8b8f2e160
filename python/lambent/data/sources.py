"""Finds data files, and reads them as a stream of text."""

import bz2
import gzip
import itertools
import json
import lzma
import os
import re
import shutil
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lambent import cache
from lambent.errors import Error, first_line

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_RECORD = 256 << 20  # characters
_BLOCK = 1 << 20

_OPENERS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
}
_KINDS = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".parquet": "parquet",
    ".npy": "ids",
}
_NOT_PROSE = {".csv", ".tsv", ".arrow", ".npz", ".zip", ".tar", ".tgz", ".pdf"}
_SURROGATE = re.compile("[\ud800-\udfff]")

# A document comes in blocks, since it may be larger than memory.
Document = Iterable[str]


@dataclass(frozen=True)
class Source:
    path: Path
    in_folder: bool = False

    @property
    def compressed(self) -> bool:
        return self.path.suffix.lower() in _OPENERS

    @property
    def suffix(self) -> str:
        return (Path(self.path.stem) if self.compressed else self.path).suffix.lower()

    @property
    def kind(self) -> str:
        return _KINDS.get(self.suffix, "text")

    @contextmanager
    def open(self, mode: str, **settings: Any) -> Iterator[Any]:
        try:
            with _OPENERS.get(self.path.suffix.lower(), open)(self.path, mode, **settings) as file:
                yield file
        except (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
            raise Error(f"cannot read {self.path}: {first_line(error)}.") from error

    def uncompressed(self) -> Path:
        """A file to map or to seek in."""
        if not self.compressed:
            return self.path

        def unpack(folder: Path) -> None:
            with self.open("rb") as packed, (folder / self.path.stem).open("wb") as plain:
                shutil.copyfileobj(packed, plain)

        key = [self.path.name, *cache.digests([self.path])]
        return cache.folder("unpacked", key, unpack) / self.path.stem

    def documents(self, field: str) -> Iterator[Document]:
        """A text file is one document; a record or a row is one too. Blank ones are left out."""
        found = False
        for document in _READERS[self.kind](self, field):
            found = True
            yield document
        if not found and not self.in_folder:
            raise Error(f"{self.path} is empty: it has no text.")


def find(names: Sequence[str]) -> list[Source]:
    sources = []
    for path in map(Path, names):
        if not path.exists():
            raise Error(f"{path}: there is no such file or folder.")
        sources += _in_folder(path) if path.is_dir() else [Source(path)]
    for source in sources:
        if not source.path.is_file():
            raise Error(
                f"{source.path} is not a regular file; data is read twice, so save it first."
            )
        if source.suffix in _NOT_PROSE:
            raise Error(
                f"{source.path}: {source.suffix} files are not read; "
                "use text, JSON Lines, Parquet or .npy."
            )
    return sources


def _in_folder(folder: Path) -> list[Source]:
    paths = []
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        paths += [Path(parent, name) for name in files if not name.startswith(".")]
    sources = [Source(p, in_folder=True) for p in sorted(paths) if not p.name.endswith(".ends.npy")]
    if any(source.kind != "text" for source in sources):  # a dataset, whose notes are not data
        sources = [s for s in sources if not s.path.name.upper().startswith(("README", "LICENSE"))]
    if not sources:
        raise Error(f"the folder {folder} has no files.")
    return sources


def _check_text(text: str, path: Path, first_line_number: int) -> None:
    found = None if text.isascii() else _SURROGATE.search(text)
    at = found.start() if found else text.find("\0")
    if at >= 0:
        line = first_line_number + text.count("\n", 0, at)
        raise Error(f"{path}, line {line}: this is not UTF-8 text; save the file as UTF-8.")


def _open_text(source: Source) -> Any:
    return source.open("rt", encoding="utf-8-sig", errors="surrogateescape")


def _text_blocks(source: Source) -> Iterator[str]:
    """The text without blank lines at either end, and with one last newline."""
    line, held, started = 1, "", False
    with _open_text(source) as file:
        while block := file.read(_BLOCK):
            _check_text(block, source.path, line)
            line += block.count("\n")
            block = held + block if started else block.lstrip("\n")
            body = block.rstrip("\n")
            held = block[len(body) :]
            if started or body.strip():
                started = True
                yield body
    if started:
        yield "\n"


def _read_text(source: Source, _field: str) -> Iterator[Document]:
    blocks = _text_blocks(source)
    if first := next(blocks, None):
        yield itertools.chain([first], blocks)


def _read_json_lines(source: Source, field: str) -> Iterator[Document]:
    with _open_text(source) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_RECORD), ""), 1):
            where = f"{source.path}, line {number}"
            if len(line) == MAX_RECORD:
                raise Error(f"{where}: the record is past the limit of {MAX_RECORD >> 20} MiB.")
            _check_text(line, source.path, number)
            if not line.strip():
                continue
            try:
                record = json.loads(line.lstrip("\ufeff"))  # joined files keep their marks
            except (ValueError, RecursionError) as error:
                reason = getattr(error, "msg", "nested too deeply or too long")
                raise Error(
                    f"{where}: not valid JSON ({reason}); each line must be one object."
                ) from None
            if not isinstance(record, dict):
                raise Error(f"{where}: each line must be one JSON object.")
            if field not in record:
                raise _missing_field(where, field, list(record))
            yield from _document(record[field], where, field)


def _read_parquet(source: Source, field: str) -> Iterator[Document]:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(source.uncompressed())
        if field not in file.schema_arrow.names:
            raise _missing_field(str(source.path), field, file.schema_arrow.names)
        batches = file.iter_batches(batch_size=1024, columns=[field])
        for number, text in enumerate((t for b in batches for t in b.column(0).to_pylist()), 1):
            yield from _document(text, f"{source.path}, row {number}", field)
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise Error(f"cannot read {source.path} as Parquet: {first_line(error)}") from error


def _missing_field(where: str, field: str, names: list[str]) -> Error:
    return Error(
        f"{where}: there is no field {field!r}; name one of {names[:10]} with --text-field."
    )


def _document(text: object, where: str, field: str) -> Iterator[Document]:
    if not isinstance(text, str):
        raise Error(f"{where}: {field!r} must be a string, not {text!r:.40}.")
    if not text.isascii() and _SURROGATE.search(text):
        raise Error(f"{where}: {field!r} has half of a surrogate pair, which is not text.")
    if text.strip():
        yield [text]


_READERS = {"text": _read_text, "jsonl": _read_json_lines, "parquet": _read_parquet}
