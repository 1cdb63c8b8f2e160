"""Gathers a job's options and has C++ check them. Loads no torch."""

import json
import os
import tomllib
from pathlib import Path
from typing import Any

from lambent import _options
from lambent.errors import Error

Options = dict[str, Any]


def describe(job: str) -> list[dict[str, Any]]:
    """Each option's name, type, default, choices and help."""
    options: list[dict[str, Any]] = json.loads(_options.describe(job))
    return options


def resolve(job: str, given: Options) -> Options:
    """All the options: those given, then those of the TOML file in `config`, then the defaults."""
    given = {name: value for name, value in given.items() if value is not None}
    if config := given.pop("config", None):
        stored = _read_toml(Path(config), {option["name"] for option in describe(job)})
        if given.keys() & {"steps", "epochs"}:
            stored |= {"steps": None, "epochs": None}
        given = stored | given
    options: Options = json.loads(_options.check(job, _as_json(given)))
    return options


def _read_toml(path: Path, names: set[str]) -> Options:
    try:
        stored = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise Error(f"cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
    options = {key.replace("-", "_"): value for key, value in stored.items()}
    if unknown := sorted(options.keys() - names):
        raise Error(f"{path}: there is no option {unknown[0]!r}; --help lists them.")
    return options


def _as_json(options: Options) -> str:
    def plain(value: Any) -> Any:
        return (
            os.fspath(value) if isinstance(value, os.PathLike) else value.item()
        )  # NumPy's numbers

    for name, value in options.items():
        try:
            json.dumps(value, default=plain, allow_nan=False, ensure_ascii=False).encode()
        except (AttributeError, ValueError):
            raise Error(f"--{name.replace('_', '-')} cannot be {value!r:.60}.") from None
    return json.dumps(options, default=plain)
