"""Loads a tokenizer."""

import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tokenizers

from lambent import cache
from lambent.errors import Error, first_line


@dataclass(frozen=True)
class Tokenizer:
    wrapper: Any  # transformers'
    backend: tokenizers.Tokenizer
    start: list[int]  # what the tokenizer puts before a text
    end: list[int]  # what marks the end of a document

    def encode(self, text: str) -> list[int]:
        ids: list[int] = self.backend.encode(text, add_special_tokens=False).ids
        return ids

    def chat(self, messages: list[dict[str, Any]], asking: bool, tools: Any = None) -> str:
        """The messages in the chat template. If `asking`, the start of an answer follows."""
        text: str = self.wrapper.apply_chat_template(
            messages, tools, tokenize=False, add_generation_prompt=asking
        )
        return text


def lies_in(folder: Path) -> bool:
    names = "tokenizer.json", "vocab.json", "vocab.txt", "tokenizer.model"
    return any((folder / name).exists() for name in names)


def load(folder: Path) -> Tokenizer:
    if not lies_in(folder):
        raise Error(
            f"{folder} has no tokenizer, which text needs; add one, name one with --tokenizer, "
            "or use .npy token ids."
        )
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
    ends = [token for token in (wrapper.eos_token_id, wrapper.sep_token_id) if token is not None]
    return Tokenizer(wrapper, backend, start, ends[:1])


def normalised(folder: Path) -> Path:
    """A folder with this tokenizer alone, whose files spell out every special token."""
    loaded = load(folder)
    key = [loaded.backend.to_str(), loaded.wrapper.special_tokens_map, loaded.wrapper.chat_template]
    return cache.folder("tokenizers", key, loaded.wrapper.save_pretrained)
