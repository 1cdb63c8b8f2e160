"""Derived files, kept under a hash of all that went into them."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lambent"
    return Path(os.environ.get("LAMBENT_CACHE") or default)


def digests(paths: Iterable[Path]) -> list[str]:
    def digest(path: Path) -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    with ThreadPoolExecutor() as threads:
        return list(threads.map(digest, paths))


def folder(kind: str, key: Iterable[object], fill: Callable[[Path], None]) -> Path:
    """The folder for this key. If it is new, one process fills it, and it appears whole."""
    from filelock import FileLock

    final = root() / kind / hashlib.sha256(ascii(list(key)).encode()).hexdigest()[:32]
    if final.exists():
        return final
    final.parent.mkdir(parents=True, exist_ok=True)
    partial = final.with_suffix(".partial")
    with FileLock(final.with_suffix(".lock")):
        if final.exists():
            return final
        shutil.rmtree(partial, ignore_errors=True)  # a killed writer's
        partial.mkdir(mode=0o700)  # token ids give the text away
        try:
            fill(partial)
            for path in filter(Path.is_file, partial.rglob("*")):
                with path.open("rb") as file:
                    os.fsync(file.fileno())
            partial.rename(final)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return final
