"""Records each example's label as the data gives it. C++ matches labels to a model's classes."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lambent.data.arrays import growing_array
from lambent.errors import Error


def _name_and_number(label: object, where: str, names: Sequence[str]) -> tuple[str, int | None]:
    if isinstance(label, bool):
        return str(label).lower(), int(label)
    if isinstance(label, str):
        label = unicodedata.normalize("NFC", label.strip())
        if re.fullmatch(r"\d{1,18}", label, re.ASCII):
            return label, int(label)
        if label:
            return label.encode(errors="replace").decode(), None
    elif isinstance(label, float) and label.is_integer():  # as pandas writes whole numbers
        label = int(label)
    # datasets marks an example that has no label with -1.
    if label is None or label == "" or label != label or (names and label == -1):
        raise Error(f"{where}: the label is missing.")
    if not isinstance(label, int) or abs(label) >= (len(names) or 1 << 62):
        raise Error(f"{where}: the label must be a class's name or number, not {label!r:.40}.")
    return names[label] if names else str(label), label


def _folded(name: str) -> str:
    """Without case, the width of letters or a last full stop. A single letter keeps its case."""
    plain = unicodedata.normalize("NFKC", name)
    return plain if len(plain) == 1 else plain.casefold().rstrip(".") or plain


@contextmanager
def label_writer(examples: Path) -> Iterator[Callable[..., None]]:
    """Yields add(label, where, names=()), where `names` are those of numbered classes."""
    classes: dict[str, tuple[int, dict[str, Any]]] = {}

    def add(label: object, where: str, names: Sequence[str] = ()) -> None:
        name, number = _name_and_number(label, where, names)
        if name not in classes:
            place = where.encode(errors="backslashreplace").decode()
            entry = {"name": name, "number": number, "where": place, "folded": _folded(name)}
            classes[name] = len(classes), entry
        append(classes[name][0])

    with growing_array(examples.with_suffix(".labels.npy"), "<i4") as append:
        yield add
    listed = {"classes": [entry for _, entry in classes.values()]}
    examples.with_suffix(".classes.json").write_text(json.dumps(listed))
