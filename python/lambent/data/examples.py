"""Tokenises records that are examples, and so are never cut: labelled texts and conversations."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from lambent.data import conversations
from lambent.data.arrays import growing_array
from lambent.data.corpus import cached_tokens, token_writer
from lambent.data.labels import label_writer
from lambent.data.sources import Record, Source
from lambent.data.tokenizer import Tokenizer
from lambent.errors import Error

Item = TypeVar("Item")


def in_batches(items: Iterable[Item], size: int = 1024) -> Iterator[list[Item]]:
    remaining = iter(items)
    return iter(lambda: list(itertools.islice(remaining, size)), [])


def labelled_texts(
    sources: Sequence[Source], tokenizer: Tokenizer, texts: Sequence[str], label: str
) -> Path:
    """`texts` names one field, or the two of a pair."""
    flags = dict(zip(texts, ["--text-field", "--pair-field"], strict=False))

    def read(record: Record) -> str | tuple[str, ...]:
        found = tuple(record.text(field, flag) for field, flag in flags.items())
        return found if len(found) > 1 else found[0]

    def fill(file: Path) -> None:
        with (
            token_writer(file, tokenizer, sources) as add_tokens,
            growing_array(file.with_suffix(".types.npy"), "|u1") as add_types,
            label_writer(file) as add_label,
        ):
            for source in sources:
                if source.kind == "text":
                    raise Error(
                        f"{source.path} has no labels; to classify, use JSON Lines or Parquet "
                        f"with the fields {texts[0]!r} and {label!r}."
                    )
                names = source.class_names(label)
                for batch in in_batches(source.records([*texts, label])):
                    encodings = tokenizer.backend.encode_batch_fast([read(r) for r in batch])
                    for record, encoding in zip(batch, encodings, strict=True):
                        add_label(record.get(label, "--label-field"), record.where, names)
                        add_tokens(ids := encoding.ids, [len(ids)])
                        add_types(encoding.type_ids)

    # Messages about labels name the files, so their paths are part of the result.
    return cached_tokens(sources, tokenizer, [texts, label, *(s.path for s in sources)], fill)


def answers(sources: Sequence[Source], tokenizer: Tokenizer) -> Path:
    """Conversations, with the tokens of their answers marked."""

    def fill(file: Path) -> None:
        records = (r for source in sources for r in source.records(conversations.FIELDS))
        with (
            token_writer(file, tokenizer, sources) as add_tokens,
            growing_array(file.with_suffix(".answers.npy"), "|u1") as add_marks,
        ):
            for batch in in_batches(conversations.render(r, tokenizer) for r in records):
                encodings = tokenizer.backend.encode_batch(
                    [text for text, _ in batch], add_special_tokens=False
                )
                for (_, spans), encoding in zip(batch, encodings, strict=True):
                    ends = np.array(encoding.offsets)[:, 1]
                    add_tokens(encoding.ids, [len(ends)])
                    add_marks(np.any([(ends > start) & (ends <= end) for start, end in spans], 0))

    return cached_tokens(sources, tokenizer, ["answers", tokenizer.wrapper.chat_template], fill)
