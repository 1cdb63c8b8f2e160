"""Decodes and resizes labelled images once, into a cached .npy of pixels."""

import io
import json
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from lambent import cache, display
from lambent.data.arrays import growing_array
from lambent.data.examples import in_batches
from lambent.data.labels import label_writer
from lambent.data.sources import Source
from lambent.errors import Error, first_line

_FORMAT = 2
_FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF"]
_NOT_IMAGES = {".txt", ".md", ".json", ".jsonl", ".csv", ".xml", ".db", ".ini"}
_SPLIT = re.compile(r"(^|[\W_])(train(ing)?|test(ing)?|val(id(ation)?)?)([\W_\d]|$)", re.IGNORECASE)
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
SETTINGS = "preprocessor_config.json"


@dataclass(frozen=True)
class Preparation:
    """What the model's image processor does before it scales the values."""

    height: int
    width: int
    mode: str
    resample: int
    before_crop: tuple[int, int] | int | None  # a width and a height, or the shorter side

    @staticmethod
    def read(folder: Path, height: int, width: int, channels: int) -> "Preparation":
        if channels not in _MODES:
            raise Error(f"image files have 1, 3 or 4 channels, not {channels}; use .npy pixels.")
        try:
            settings = json.loads((folder / SETTINGS).read_bytes())
            size = settings["size"] if settings.get("do_center_crop") else None
            if isinstance(size, dict):
                size = size.get("shortest_edge") or (size["width"], size["height"])
            resample = Image.Resampling(settings.get("resample", Image.Resampling.BILINEAR))
        except (ValueError, KeyError, AttributeError) as error:
            raise Error(f"cannot read {folder / SETTINGS}: {first_line(error)}.") from None
        return Preparation(height, width, _MODES[channels], resample, size)

    def __call__(self, image: Image.Image) -> NDArray[np.uint8]:
        image = ImageOps.exif_transpose(image)
        if image.mode.startswith("I"):  # 16 bits, which convert() would clip
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.has_transparency_data and self.mode != "RGBA":
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        size = self.before_crop or (self.width, self.height)
        if isinstance(size, int):
            size = size * image.width // min(image.size), size * image.height // min(image.size)
        image = image.convert(self.mode).resize(size, self.resample)
        left, top = (image.width - self.width) // 2, (image.height - self.height) // 2
        return np.asarray(image.crop((left, top, left + self.width, top + self.height)))


def default_settings(height: int, width: int, channels: int) -> Path:
    """A folder with the image processor for a model that has none."""
    settings = {
        "image_processor_type": "ViTImageProcessor",
        "size": {"height": height, "width": width},
        "image_mean": [0.5] * channels,
        "image_std": [0.5] * channels,
    }

    def fill(folder: Path) -> None:
        (folder / SETTINGS).write_text(json.dumps(settings, indent=2))

    return cache.folder("processors", [settings], fill)


class _Item(NamedTuple):
    where: str
    file: Any
    label: object
    names: Sequence[str] = ()


def _in_class_folder(source: Source) -> _Item:
    parts = source.path.relative_to(source.folder).parts if source.folder else ()
    if len(parts) < 2:
        raise Error(f"{source.path} has no label; give --data a folder with one for each class.")
    if len(parts) > 2 and _SPLIT.search(parts[0]):
        raise Error(
            f"{source.folder} holds splits, not classes; name its folder for training in --data, "
            "and another in --eval-data."
        )
    return _Item(str(source.path), source.path, parts[0])


def _in_parquet(source: Source, image: str, label: str) -> Iterator[_Item]:
    names = source.class_names(label)
    for record in source.records([image, label]):
        stored = record.get(image, "--image-field")
        stored = stored.get("bytes") if isinstance(stored, dict) else stored
        if not isinstance(stored, bytes):
            raise Error(f"{record.where}: {image!r} must hold the bytes of an image file.")
        yield _Item(record.where, io.BytesIO(stored), record.get(label, "--label-field"), names)


def pixels(sources: Sequence[Source], prepare: Preparation, image: str, label: str) -> Path:
    tables = [s for s in sources if s.kind == "parquet"]
    files = [
        _in_class_folder(s)
        for s in sources
        if s.kind != "parquet" and not (s.folder and _is_a_note(s))
    ]

    def items() -> Iterator[_Item]:
        yield from files
        for table in tables:
            yield from _in_parquet(table, image, label)

    def decode(item: _Item) -> NDArray[np.uint8]:
        try:
            with Image.open(item.file, formats=_FORMATS) as opened:
                if opened.mode != "F" and (opened.mode, opened.format) != ("I", "TIFF"):
                    return prepare(opened)
        except UnidentifiedImageError:
            raise Error(f"{item.where} is not an image in {', '.join(_FORMATS)}.") from None
        except Exception as error:
            raise Error(f"{item.where} is a broken image: {first_line(error)}.") from error
        raise Error(
            f"{item.where} has signed, 32-bit or floating-point pixels, whose range is not known; "
            "save it with 8 or 16 unsigned bits."
        )

    def fill(folder: Path) -> None:
        shape = prepare.height, prepare.width, Image.getmodebands(prepare.mode)
        count = 0
        with (
            growing_array(folder / "images.npy", "|u1", *shape) as add_image,
            label_writer(folder / "images.npy") as add_label,
            display.activity("reading images") as show,
            ThreadPoolExecutor() as threads,
        ):
            for batch in in_batches(items(), 256):
                for item, values in zip(batch, threads.map(decode, batch), strict=True):
                    add_image(values)
                    add_label(item.label, item.where, item.names)
                show(f"{(count := count + len(batch)):,}")
        if not count:
            raise Error(f"{sources[0].folder or sources[0].path} has no images.")

    paths = [*(item.file for item in files), *(table.path for table in tables)]
    key = [_FORMAT, prepare, image, label, [item.label for item in files], paths]
    return cache.folder("images", [*key, *cache.digests(paths)], fill) / "images.npy"


def _is_a_note(source: Source) -> bool:
    name = source.path.name.upper()
    return source.suffix in _NOT_IMAGES or name.startswith(("README", "LICENSE"))
