"""A model's tokenizer, or one trained for a preset."""

import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import tokenizers

from lambent import _options, cache
from lambent.data.sources import Source
from lambent.errors import Error, first_line

_END = "<|endoftext|>"
_TRAINING_CHARACTERS = 32 << 20


@dataclass(frozen=True)
class Tokenizer:
    backend: tokenizers.Tokenizer
    start: list[int]  # what the tokenizer puts before a text
    end: list[int]  # what marks the end of a document

    def encode(self, text: str) -> list[int]:
        ids: list[int] = self.backend.encode(text, add_special_tokens=False).ids
        return ids


def load(folder: Path) -> Tokenizer:
    if not any((folder / n).exists() for n in ("tokenizer.json", "vocab.json", "tokenizer.model")):
        raise Error(f"{folder} has no tokenizer, which text needs; add one, or use .npy token ids.")
    # tokenizer.json alone is not enough: transformers applies the settings in the other files.
    from transformers import AutoTokenizer

    try:
        wrapper = AutoTokenizer.from_pretrained(
            folder, trust_remote_code=False, local_files_only=True
        )
        backend = wrapper.backend_tokenizer
    except Exception as error:
        raise Error(f"cannot load the tokenizer in {folder}: {first_line(error)}") from error
    backend.no_truncation()
    backend.no_padding()
    probe = backend.encode("a")
    start = [
        token
        for token, _ in itertools.takewhile(
            lambda pair: pair[1], zip(probe.ids, probe.special_tokens_mask, strict=True)
        )
    ]
    return Tokenizer(backend, start, [] if wrapper.eos_token_id is None else [wrapper.eos_token_id])


def train_for_preset(preset: str, sources: Sequence[Source], field: str) -> Path:
    """The folder of a byte-level BPE of the preset's size, trained on the start of each file."""
    size = json.loads(_options.preset_config(preset) or "")["vocab_size"]

    def texts() -> Iterator[str]:
        for source in sources:
            room = max(_TRAINING_CHARACTERS // len(sources), 1)
            for block in itertools.chain.from_iterable(source.documents(field)):
                yield from block[:room].splitlines(keepends=True)
                if (room := room - len(block)) <= 0:
                    break

    def fill(folder: Path) -> None:
        backend = tokenizers.Tokenizer(tokenizers.models.BPE())
        backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = tokenizers.decoders.ByteLevel()
        trainer = tokenizers.trainers.BpeTrainer(
            vocab_size=size,
            special_tokens=[_END],
            initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        backend.train_from_iterator(list(texts()), trainer)
        backend.save(str(folder / "tokenizer.json"))
        settings = {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "bos_token": _END,
            "eos_token": _END,
        }
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))

    key = [size, field, *(s.kind for s in sources), *cache.digests(s.path for s in sources)]
    return cache.folder("tokenizers", key, fill)
