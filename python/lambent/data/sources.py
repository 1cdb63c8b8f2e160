"""Finds data files, and reads them as a stream of text or of records."""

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
from typing import Any, NamedTuple

from lambent import cache
from lambent.errors import Error, first_line

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_RECORD = 64 << 20  # characters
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
    ".npy": "array",
}
_NOT_PROSE = {".csv", ".tsv", ".arrow", ".npz", ".zip", ".tar", ".tgz", ".pdf"}
_SIDECARS = (".ends.npy", ".types.npy", ".answers.npy", ".labels.npy", ".classes.json")
_SURROGATE = re.compile("[\ud800-\udfff]")

# A document comes in blocks, since it may be larger than memory.
Document = Iterable[str]


class Record(NamedTuple):
    """A line of JSON Lines or a row of Parquet."""

    where: str
    fields: dict[str, Any]

    def get(self, field: str, flag: str = "") -> Any:
        if field not in self.fields:
            way_out = f"; name one of {list(self.fields)[:10]} with {flag}" if flag else ""
            raise Error(f"{self.where}: there is no field {field!r}{way_out}.")
        return self.fields[field]

    def text(self, field: str, flag: str = "") -> str:
        text = self.get(field, flag)
        if not isinstance(text, str):
            raise Error(f"{self.where}: {field!r} must be a string, not {text!r:.40}.")
        if not text.isascii() and _SURROGATE.search(text):
            raise Error(f"{self.where}: {field!r} has half of a surrogate pair, which is not text.")
        return text


@dataclass(frozen=True)
class Source:
    path: Path
    folder: Path | None = None  # that the user named, if not the file itself

    @property
    def compressed(self) -> bool:
        return self.path.suffix.lower() in _OPENERS

    @property
    def name(self) -> str:
        """Once it is uncompressed."""
        return self.path.stem if self.compressed else self.path.name

    @property
    def suffix(self) -> str:
        return Path(self.name).suffix.lower()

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

        stem = Path(self.path.stem).stem
        names = [stem + kind + packing for kind in _SIDECARS for packing in ("", *_OPENERS)]
        beside = [Source(path) for path in map(self.path.with_name, names) if path.exists()]
        sources = [self, *beside] if self.kind == "array" else [self]

        def unpack(folder: Path) -> None:
            for source in sources:
                with source.open("rb") as packed, (folder / source.name).open("wb") as plain:
                    shutil.copyfileobj(packed, plain)

        key = [*(s.name for s in sources), *cache.digests(s.path for s in sources)]
        return cache.folder("unpacked", key, unpack) / self.name

    def documents(self, field: str) -> Iterator[Document]:
        """A text file is one document; a record or a row is one too. Blank ones are left out."""
        found = False
        if self.kind == "text":
            documents = _read_text(self)
        else:
            texts = (record.text(field, "--text-field") for record in self.records([field]))
            documents = ([text] for text in texts if text.strip())
        for document in documents:
            found = True
            yield document
        if not found and not self.folder:
            raise Error(f"{self.path} is empty: it has no text.")

    def records(self, wanted: Sequence[str]) -> Iterator[Record]:
        """Fields that are not wanted may be None."""
        return _read_parquet(self, wanted) if self.kind == "parquet" else _read_json_lines(self)

    def field_names(self, records: int) -> set[str]:
        """Those in the first few records."""
        if self.kind == "parquet":
            with _open_parquet(self) as file:
                return set(file.schema_arrow.names)
        first = itertools.islice(_read_json_lines(self), records if self.kind == "jsonl" else 0)
        return {name for record in first for name in record.fields}

    def class_names(self, field: str) -> list[str]:
        """What the numbers in a column stand for, where the datasets library has noted it."""
        if self.kind != "parquet":
            return []
        with _open_parquet(self) as file:
            notes = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        return list(notes.get("info", {}).get("features", {}).get(field, {}).get("names", []))


def find(names: Sequence[str]) -> list[Source]:
    sources = []
    for path in map(Path, names):
        if not path.exists():
            raise Error(f"{path}: there is no such file or folder.")
        sources += _in_folder(path) if path.is_dir() else [Source(path)]
    sources = [s for s in sources if not s.name.endswith(_SIDECARS)]  # as in a shell's *.npy
    if names and not sources:
        raise Error(f"{names[0]} only describes data; name the .npy file that it belongs to.")
    for source in sources:
        if not source.path.is_file():
            raise Error(
                f"{source.path} is not a regular file; data is read twice, so save it first."
            )
        if not source.folder:
            _check_suffix(source)
    return sources


def _check_suffix(source: Source) -> None:
    if source.suffix in _NOT_PROSE:
        raise Error(
            f"{source.path}: {source.suffix} files are not read; "
            "use text, JSON Lines, Parquet or .npy."
        )


def _in_folder(folder: Path) -> list[Source]:
    paths = []
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        paths += [Path(parent, name) for name in files if not name.startswith(".")]
    sources = [Source(p, folder) for p in sorted(paths)]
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


def _read_text(source: Source) -> Iterator[Document]:
    _check_suffix(source)
    blocks = _text_blocks(source)
    if first := next(blocks, None):
        yield itertools.chain([first], blocks)


def _read_json_lines(source: Source) -> Iterator[Record]:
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
            yield Record(where, record)


@contextmanager
def _open_parquet(source: Source) -> Iterator[Any]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(source.uncompressed()) as file:
            yield file
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise Error(f"cannot read {source.path} as Parquet: {first_line(error)}") from error


def _read_parquet(source: Source, wanted: Sequence[str]) -> Iterator[Record]:
    with _open_parquet(source) as file:
        unread = dict.fromkeys(file.schema_arrow.names)
        columns = [name for name in unread if name in wanted] or list(unread)[:1]
        rows = (row for b in file.iter_batches(256, columns=columns) for row in b.to_pylist())
        for number, row in enumerate(rows, 1):
            yield Record(f"{source.path}, row {number}", unread | row)
