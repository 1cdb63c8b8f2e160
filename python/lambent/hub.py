"""From --model to a local folder."""

import glob
import json
import shutil
import sys
from functools import partial
from pathlib import Path

from lambent import _options, cache
from lambent.errors import Error, first_line

_SMALL_FILES = ["config.json", *_options.preprocessor_files, f"{_options.template_folder}/*.jinja"]
_WEIGHTS = "model.safetensors"
_INDEX = f"{_WEIGHTS}.index.json"
_PICKLES = "pytorch_model*.bin"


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
    download = partial(_download, option, name)
    if not weights:
        return download(_SMALL_FILES)
    folder = download([*_SMALL_FILES, _WEIGHTS, _INDEX])
    if (folder / _WEIGHTS).exists():
        return folder
    if (folder / _INDEX).exists():
        return download([_INDEX, *_shards(folder / _INDEX)])
    folder = download(["config.json", _PICKLES])
    if not any(folder.glob(_PICKLES)):
        raise Error(
            f"{option} {name} has no weights for PyTorch, on the Hub or, if that is out of reach, "
            "in its cache; connect, or train it with --from-scratch."
        )
    return folder


def _shards(index: Path) -> list[str]:
    try:
        return list(map(glob.escape, set(json.loads(index.read_bytes())["weight_map"].values())))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise Error(f"cannot read {index}: {first_line(error)}") from error


def _download(option: str, name: str, patterns: list[str]) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError
    from tqdm.auto import tqdm

    class Bar(tqdm):  # type: ignore[misc]
        """Shown only on a terminal, and only for a download that takes a while."""

        def __init__(self, *arguments: object, **settings: object) -> None:
            settings.pop("name", None)
            super().__init__(
                *arguments, **settings | {"delay": 2, "disable": not sys.stderr.isatty()}
            )

    try:
        return Path(snapshot_download(name, allow_patterns=patterns, tqdm_class=Bar))
    except GatedRepoError as error:
        raise Error(
            f"{option} {name} is gated; accept its terms on the Hub, and run `hf auth login`."
        ) from error
    except RepositoryNotFoundError as error:
        raise Error(
            f"{option} {name} is not a folder, a preset or a model on the Hub; if it is a private "
            "one, run `hf auth login`."
        ) from error
    except Exception as error:
        raise Error(
            f"{option} {name} is not a folder or a preset, and the Hub did not give it: "
            f"{first_line(error)}"
        ) from error


def with_safetensors(folder: Path) -> Path:
    """The folder, or a cached copy in safetensors if its weights are pickled."""
    pickles = sorted(folder.glob(_PICKLES))
    if not pickles or (folder / _WEIGHTS).exists() or (folder / _INDEX).exists():
        return folder
    settings = [folder / "config.json", *folder.glob("generation_config.json")]

    def convert(target: Path) -> None:
        for path in settings:
            shutil.copyfile(path, target / path.name)
        files: dict[str, str] = {}
        for pickle in pickles:
            file = pickle.with_suffix(".safetensors").name
            files |= dict.fromkeys(_convert_pickle(pickle, target / file), file)
        (target / _INDEX).write_text(json.dumps({"weight_map": files}))

    return cache.folder("weights", cache.digests([*settings, *pickles]), convert)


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
