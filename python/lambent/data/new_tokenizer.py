"""Trains a tokenizer on the data. It is a byte-level BPE, so no text is unknown to it."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import tokenizers

from lambent import cache
from lambent.data.sources import Source

_TRAINING_CHARACTERS = 32 << 20
_FOR_DECODERS = {"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>"}
_FOR_BERT = {f"{name}_token": f"[{name.upper()}]" for name in ("pad", "cls", "sep", "mask")}


def train(
    sources: Sequence[Source],
    texts: Callable[[Source], Iterable[str]],
    field: str,
    size: int,
    causal: bool,
) -> Path:
    """The folder of a tokenizer of up to `size` tokens, trained on the start of each file."""

    def lines() -> Iterator[str]:
        for source in sources:
            room = max(_TRAINING_CHARACTERS // len(sources), 1)
            for block in texts(source):
                yield from block[:room].splitlines(keepends=True)
                if (room := room - len(block)) <= 0:
                    break

    def fill(folder: Path) -> None:
        special = _FOR_DECODERS if causal else _FOR_BERT
        backend = tokenizers.Tokenizer(tokenizers.models.BPE())
        backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=not causal)
        backend.decoder = tokenizers.decoders.ByteLevel()
        trainer = tokenizers.trainers.BpeTrainer(
            vocab_size=size,
            special_tokens=[  # a mask stands for a word with the space before it
                tokenizers.AddedToken(token, lstrip=token == "[MASK]", special=True)
                for token in dict.fromkeys(special.values())
            ],
            initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        backend.train_from_iterator(list(lines()), trainer)
        settings: dict[str, Any] = {"tokenizer_class": "PreTrainedTokenizerFast", **special}
        if not causal:
            ends = ((token, backend.get_vocab()[token]) for token in ("[SEP]", "[CLS]"))
            backend.post_processor = tokenizers.processors.BertProcessing(*ends)
            settings["model_input_names"] = ["input_ids", "token_type_ids", "attention_mask"]
        backend.save(str(folder / "tokenizer.json"))
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))

    key = [size, causal, field, *(s.kind for s in sources), *cache.digests(s.path for s in sources)]
    return cache.folder("tokenizers", key, fill)
