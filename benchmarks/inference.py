"""lambent.evaluate and sampling, against transformers. Ours include loading the weights."""

import json
from pathlib import Path

import torch
import transformers
from contenders import ids_in, job_folder, peer_model
from lambent.native import core
from shapes import CONFIGS
from timing import Machine, alternate, heading, row

import lambent

_TOKENS = 128


def _compare(name: str, folder: Path, machine: Machine, rounds: int) -> None:
    ids = ids_in(folder)
    model = peer_model(folder)
    model.config.eos_token_id = model.generation_config.eos_token_id = None
    model.save_pretrained(folder)
    model = model.to(machine.dtype).eval()
    options = json.dumps(
        {"model": str(folder), "tokens": _TOKENS, "temperature": 0, "device": "cpu"}
    )
    prompt = ids[:1, :32]
    jobs = {
        "evaluate 8 x 1024": {
            "ours": lambda: lambent.evaluate(model=folder, data=folder / "ids.npy", device="cpu"),
            "theirs": lambda: [model(input_ids=part, labels=part).loss for part in ids.split(2)],
        },
        f"sample {_TOKENS} tokens": {
            "ours": lambda: core.sample(
                options, prompt[0].tolist(), core.Inputs(folder, folder, [], []), lambda _: None
            ),
            "theirs": lambda: model.generate(prompt, max_new_tokens=_TOKENS, use_cache=True),
        },
    }
    for job, tasks in jobs.items():
        with torch.inference_mode():
            ours, theirs = alternate(tasks, rounds).values()
        row([name, job, f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.2f}x"])


def run(machine: Machine, rounds: int) -> None:
    transformers.logging.disable_progress_bar()
    heading("Evaluation and sampling", ["Model", "Job", "s", "transformers' s", "Speed-up"])
    for name in ("GPT-2", "SmolLM2-135M"):
        with job_folder(CONFIGS[name], 8, 1024) as folder:
            _compare(name, folder, machine, rounds)
