"""What a job does besides its steps, on GPT-2, beside what a PyTorch user would write."""

import importlib.util
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from pydoc_data.topics import topics

import diffusers
import numpy as np
import torch
import transformers
from lambent.inputs import JobFiles
from lambent.native import core
from lambent.options import resolve
from PIL import Image
from timing import Machine, Task, alternate, heading, row

import lambent
from lambent import hub
from lambent.video import files

_GPT2 = "openai-community/gpt2"
_PEER_SAMPLES = f"""import transformers
print(transformers.pipeline("text-generation", "{_GPT2}")("Hello", max_new_tokens=20))"""
_PEER_TRAINS = f"""import sys, torch, transformers
tokenizer = transformers.AutoTokenizer.from_pretrained("{_GPT2}")
model = transformers.AutoModelForCausalLM.from_pretrained("{_GPT2}").train()
ids = tokenizer(open(sys.argv[1]).read(), return_tensors="pt").input_ids[:, :64]
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
model(ids, labels=ids).loss.backward()
optimizer.step()
model.save_pretrained(sys.argv[2])"""

Pair = tuple[str, Task, Task]
_NUMBERS = itertools.count()


def _fresh(folder: Path) -> Path:
    shutil.rmtree(folder / "fresh", ignore_errors=True)
    return folder / "fresh" / str(next(_NUMBERS))


def _python(*words: object) -> None:
    subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True)


def _commands(folder: Path) -> Iterator[Pair]:
    (text := folder / "short.txt").write_text(topics["for"])
    yield (
        "`--help`, beside the transformers command's",
        lambda: _python("-m", "lambent", "--help"),
        lambda: subprocess.run(["transformers", "--help"], check=True, capture_output=True),
    )
    yield (
        "A whole process that samples 20 tokens",
        lambda: _python(
            "-m", "lambent", "sample", f"--model={_GPT2}", "--prompt=Hello", "--tokens=20"
        ),
        lambda: _python("-c", _PEER_SAMPLES),
    )
    one_step = [f"--model={_GPT2}", "--steps=1", "--batch=1", "--context=64", "--eval-split=0"]
    yield (
        "A whole process that loads, takes one step and saves",
        lambda: _python(
            "-m", "lambent", "train", *one_step, "--data", text, "--out", _fresh(folder)
        ),
        lambda: _python("-c", _PEER_TRAINS, text, _fresh(folder)),
    )


def _data(folder: Path) -> Iterator[Pair]:
    paragraphs = "\n\n".join(topics.values()).split("\n\n") * 20
    records = folder / "records.jsonl"
    records.write_text("".join(json.dumps({"text": text}) + "\n" for text in paragraphs))

    def prepare(model: str, data: Path) -> None:
        os.environ["LAMBENT_CACHE"] = str(_fresh(folder))
        lambent.prepare(model=model, data=data)

    def tokenise() -> None:
        tokenizer = transformers.AutoTokenizer.from_pretrained(hub.locate(_GPT2, weights=False))
        texts = [json.loads(line)["text"] for line in records.read_text().splitlines()]
        batches = (tokenizer(texts[i : i + 1000]).input_ids for i in range(0, len(texts), 1000))
        np.save(folder / "ids.npy", np.concatenate([np.concatenate(batch) for batch in batches]))

    title = f"Tokenising {records.stat().st_size / 1e6:.0f} MB of JSON Lines"
    yield title, lambda: prepare(_GPT2, records), tokenise

    paths = [folder / "photos" / str(i % 2) / f"{i}.jpg" for i in range(400)]
    for path, picture in zip(paths, itertools.cycle(_frames()), strict=False):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(path)
    transformers.ViTConfig().save_pretrained(folder / "vit")
    processor = transformers.ViTImageProcessor(do_rescale=False, do_normalize=False)
    yield (
        "Decoding and resizing 400 JPEGs",
        lambda: prepare(str(folder / "vit"), folder / "photos"),
        lambda: [processor(Image.open(path)) for path in paths],
    )


def _state(folder: Path) -> Iterator[Pair]:
    np.save(folder / "rows.npy", np.arange(16).reshape(1, 16))
    given = {"model": _GPT2, "data": folder / "rows.npy", "out": folder / "run", "steps": 1000}
    options = resolve("train", given | {"batch": 1, "keep": 2, "resume": True, "device": "cpu"})
    inputs = JobFiles(options).for_core()
    trainers = [core.Trainer(core.TrainJob(json.dumps(options), inputs, None), core.Cluster())]
    model = transformers.AutoModelForCausalLM.from_pretrained(_GPT2).train()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    ids = torch.arange(16)[None]

    def step_and_save() -> None:
        trainers[0].step()
        trainers[0].save_checkpoint()

    def peer_step_and_save() -> None:
        model(ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        with (folder / "new.pt").open("wb") as file:
            torch.save([model.state_dict(), optimizer.state_dict()], file)
            os.fsync(file.fileno())
        (folder / "new.pt").replace(folder / "state.pt")

    yield "A short step and a checkpoint of 1.5 GB, synced", step_and_save, peer_step_and_save

    def forget(paths: Iterable[Path]) -> None:
        """After a pre-emption, nothing is in the page cache."""
        for path in paths:
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def resume() -> None:
        forget(folder.glob("run/checkpoints/*/*"))
        trainers.clear()
        core.empty_cache()
        core.Trainer(core.TrainJob(json.dumps(options), inputs, None), core.Cluster())

    def peer_resume() -> None:
        forget([folder / "state.pt"])
        again = transformers.AutoModelForCausalLM.from_pretrained(_GPT2)
        weights, state = torch.load(folder / "state.pt")
        again.load_state_dict(weights)
        torch.optim.AdamW(again.parameters(), fused=True).load_state_dict(state)

    yield "Resuming from it", resume, peer_resume


def _frames() -> files.Frames:
    """49 frames of 720 x 480 that pan across smooth noise."""
    noise = np.random.default_rng(0).integers(256, size=(40, 80, 3), dtype=np.uint8)
    wide = np.asarray(Image.fromarray(noise).resize((960, 480), Image.Resampling.BICUBIC))
    return np.stack([wide[:, 4 * i : 4 * i + 720] for i in range(49)])


def _video(folder: Path) -> Iterator[Pair]:
    frames = _frames()
    pictures = list(map(Image.fromarray, frames))
    yield (
        "Writing 49 frames of 720 x 480 as a GIF",
        lambda: files.write(frames, folder / "a.gif", 8),
        lambda: diffusers.utils.export_to_gif(pictures, str(folder / "b.gif")),
    )
    if importlib.util.find_spec("imageio_ffmpeg"):  # which diffusers needs for it
        yield (
            "The same as mp4, at the same quality setting",
            lambda: files.write(frames, folder / "a.mp4", 8),
            lambda: diffusers.utils.export_to_video(pictures, str(folder / "b.mp4"), quality=6.8),
        )


def run(_: Machine, rounds: int) -> None:
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    heading("Around the steps", ["", "s", "The peer's s", "Speed-up"])
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LAMBENT_CACHE"] = f"{folder}/cache"
        for kind in (_commands, _data, _state, _video):
            for name, *tasks in kind(Path(folder)):
                ours, theirs = alternate(dict(zip("ab", tasks, strict=True)), rounds, 1).values()
                row([name, f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.2f}x"])
