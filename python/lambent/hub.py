"""From --model to a local folder."""

import json
import shutil
from pathlib import Path

from lambent import _options, cache
from lambent.errors import Error, first_line

_SMALL_FILES = ["*.json", "merges.txt", "vocab.txt", "tokenizer.model", "chat_template.jinja"]


def is_preset(model: Path) -> bool:
    return not (model / "config.json").exists() and _options.preset_config(str(model)) is not None


def locate(name: str, weights: bool, option: str = "--model") -> Path:
    """The model's folder, downloaded if need be; or a preset's name."""
    path = Path(name)
    if path.is_dir() or is_preset(path):
        return path
    if path.exists():
        raise Error(f"{option} {name} is a file; name its folder.")
    if name.startswith((".", "/", "~")):
        raise Error(f"{option} {name}: there is no such folder.")
    folder = _download(option, name, _SMALL_FILES + (["model*.safetensors"] if weights else []))
    if weights and not any(folder.glob("model*.safetensors")):
        folder = _download(option, name, ["pytorch_model*.bin"])
        if not any(folder.glob("pytorch_model*.bin")):
            raise Error(
                f"{option} {name} has no weights for PyTorch; train it with --from-scratch."
            )
    return folder


def _download(option: str, name: str, patterns: list[str]) -> Path:
    import sys

    from huggingface_hub import snapshot_download
    from tqdm.auto import tqdm

    class Bar(tqdm):  # type: ignore[misc]
        """Shown only on a terminal, and only for a download that takes a while."""

        def __init__(self, *arguments: object, **settings: object) -> None:
            settings.pop("name", None)
            super().__init__(
                *arguments, **settings | {"delay": 2, "disable": not sys.stderr.isatty()}
            )

    try:
        return Path(
            snapshot_download(name, allow_patterns=patterns, ignore_patterns="*/*", tqdm_class=Bar)
        )
    except Exception as error:
        raise Error(
            f"{option} {name} is not a folder or a preset, and the Hub did not give it: "
            f"{first_line(error)}"
        ) from error


def with_safetensors(folder: Path) -> Path:
    """The folder, or a cached copy in safetensors if its weights are pickled."""
    pickles = sorted(folder.glob("pytorch_model*.bin"))
    if not pickles or any(folder.glob("model*.safetensors")):
        return folder

    def convert(target: Path) -> None:
        shutil.copyfile(folder / "config.json", target / "config.json")
        files: dict[str, str] = {}
        for pickle in pickles:
            file = pickle.with_suffix(".safetensors").name
            files |= dict.fromkeys(_convert_pickle(pickle, target / file), file)
        (target / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))

    return cache.folder("weights", cache.digests([folder / "config.json", *pickles]), convert)


def _convert_pickle(source: Path, target: Path) -> list[str]:
    import torch
    from safetensors.torch import save_file

    try:
        stored = torch.load(source, map_location="cpu", weights_only=True)
        # Copies, since safetensors refuses tensors that share memory, as tied ones do.
        tensors = {
            k: stored.pop(k).clone(memory_format=torch.contiguous_format) for k in list(stored)
        }
    except Exception as error:
        raise Error(
            f"{source} is damaged, or holds more than tensors; no code in it is run."
        ) from error
    save_file(tensors, target)
    return list(tensors)
