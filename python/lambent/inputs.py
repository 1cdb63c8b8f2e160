"""Turns a job's model name and data files into the local files that C++ reads."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from lambent import hub, launcher
from lambent.data import conversations, corpus, examples, new_tokenizer, sources, tokenizer
from lambent.data.sources import Source
from lambent.errors import Error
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
        self._raw_data = [source for source in self._data if source.kind != "array"]
        self.folder = hub.locate(self.options["model"], self.weights)

    @cached_property
    def _model(self) -> Path:
        return hub.with_safetensors(self.folder) if self.weights else self.folder

    @cached_property
    def _config(self) -> "_core.ModelConfig":
        from lambent.native import core

        return core.ModelConfig(self.folder)

    @cached_property
    def preprocessor(self) -> Path:
        """The folder of the tokenizer or the image processor."""
        name = self.options.get("tokenizer")
        if self._config.image:
            from lambent.data import images

            if name:
                raise Error("--tokenizer is not for a model of images.")
            has_own = (self.folder / images.SETTINGS).exists()
            return self.folder if has_own else images.default_settings(*self._config.image)
        has_own = tokenizer.lies_in(self.folder)
        if name is None or (not name and (has_own or not self._raw_data or self._pretrained)):
            return self.folder
        if name in ("", "new"):
            return self._new_tokenizer()
        folder = tokenizer.normalised(hub.locate(name, weights=False, option="--tokenizer"))
        if has_own and self._pretrained:
            ours, theirs = (tokenizer.load(f).backend.get_vocab() for f in (self.folder, folder))
            if ours != theirs:
                raise Error(f"the model's weights are not for {name}'s tokens; add --from-scratch.")
        return folder

    @property
    def _pretrained(self) -> bool:
        from lambent.native import core

        return self.weights and core.is_pretrained(self._model)

    def _new_tokenizer(self) -> Path:
        if self._pretrained or not self._raw_data:
            raise Error("--tokenizer new needs text in --data, and --from-scratch.")
        field = self.options["text_field"]

        def texts(source: Source) -> Iterable[str]:
            if self._is_conversation(source):
                return conversations.texts(source)
            return (block for document in source.documents(field) for block in document)

        config = self._config
        return new_tokenizer.train(self._raw_data, texts, field, config.vocabulary, config.causal)

    @cached_property
    def tokenizer(self) -> tokenizer.Tokenizer:
        return tokenizer.load(self.preprocessor)

    def _is_conversation(self, source: Source) -> bool:
        plain = not self._config.causal or self.options["text_field"] != "text"
        return not plain and conversations.found_in(source)

    @cached_property
    def _classifies(self) -> bool:
        o = self.options
        if self._config.causal or o["task"] != "auto":
            return not self._config.causal and o["task"] == "classify"
        asked = o["label_field"] != "label" or o["pair_field"] or self._config.classifier
        return bool(asked) or any(o["label_field"] in s.field_names(1000) for s in self._raw_data)

    def arrays(self, held_out: bool = False) -> list[Path]:
        """The data as .npy files."""
        found = self._eval_data if held_out else self._data
        files = [source.uncompressed() for source in found if source.kind == "array"]
        raw = [source for source in found if source.kind != "array"]
        return files + self._convert(raw) if raw else files

    def _convert(self, raw: list[Source]) -> list[Path]:
        o = self.options
        if self._config.image:
            from lambent.data import images

            prepare = images.Preparation.read(self.preprocessor, *self._config.image)
            return [images.pixels(raw, prepare, o["image_field"], o["label_field"])]
        if self._classifies:
            fields = [field for field in (o["text_field"], o["pair_field"]) if field]
            return [examples.labelled_texts(raw, self.tokenizer, fields, o["label_field"])]
        chats = {source: None for source in raw if self._is_conversation(source)}
        prose = [source for source in raw if source not in chats]
        files = [corpus.tokenise(prose, self.tokenizer, o["text_field"])] if prose else []
        return [*files, examples.answers(list(chats), self.tokenizer)] if chats else files

    @cached_property
    def rank_count(self) -> int:
        """Also checks the model's config, and the layout against it."""
        from lambent.native import core

        layout = json.dumps({o["name"]: self.options.get(o["name"]) for o in describe("layout")})
        launched = launcher.launched() if "ranks" in self.options else None
        second = self.options.get("second_context")
        context = second if second and self.options["yarn"] else self.options["context"]
        return core.check_model(self.folder, context, self.options["yarn"], layout, launched)

    def for_core(self) -> "_core.Inputs":
        from lambent.native import core

        _ = self.rank_count  # before the slow work
        data = self.arrays(), self.arrays(held_out=True)
        return core.Inputs(self._model, self.preprocessor, *data)
