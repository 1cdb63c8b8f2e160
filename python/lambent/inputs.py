"""Turns a job's model name and data files into the local files that C++ reads."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from lambent import hub
from lambent.data import corpus, sources, tokenizer
from lambent.options import Options, describe

if TYPE_CHECKING:
    from lambent import _core


@dataclass
class JobFiles:
    options: Options
    weights: bool = True

    def __post_init__(self) -> None:
        # Mistakes that are quick to find come before any download.
        self._data = sources.find(self.options.get("data", []))
        self._eval_data = sources.find(self.options.get("eval_data", []))
        self.folder = hub.locate(self.options["model"], self.weights)

    @cached_property
    def tokenizer_folder(self) -> Path:
        texts = [source for source in self._data if source.kind != "ids"]
        if texts and hub.is_preset(self.folder):
            return tokenizer.train_for_preset(str(self.folder), texts, self.options["text_field"])
        return self.folder

    @cached_property
    def tokenizer(self) -> tokenizer.Tokenizer:
        return tokenizer.load(self.tokenizer_folder)

    def token_files(self, held_out: bool = False) -> list[Path]:
        found = self._eval_data if held_out else self._data
        files = [source.uncompressed() for source in found if source.kind == "ids"]
        if texts := [source for source in found if source.kind != "ids"]:
            files.append(corpus.tokenise(texts, self.tokenizer, self.options["text_field"]))
        return files

    @cached_property
    def rank_count(self) -> int:
        """Also checks the model's config, and the layout against it."""
        from lambent import ranks
        from lambent.native import core

        layout = json.dumps({o["name"]: self.options.get(o["name"]) for o in describe("layout")})
        launched = ranks.launched() if "ranks" in self.options else None
        return core.check_model(
            self.folder, self.options["context"], self.options["yarn"], layout, launched
        )

    def for_core(self) -> "_core.Inputs":
        from lambent.native import core

        _ = self.rank_count  # before the slow work
        model = hub.with_safetensors(self.folder) if self.weights else self.folder
        return core.Inputs(
            model, self.tokenizer_folder, self.token_files(), self.token_files(held_out=True)
        )
