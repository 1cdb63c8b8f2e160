"""`lambent demo`: a language model, trained on text that comes with Python, and a video."""

import itertools
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics

from lambent import jobs, video
from lambent.display import say

_SECONDS = 40
_MOST_STEPS = 400  # more would overfit the text
_BATCH, _CONTEXT = 16, 128
_LAYOUT = """
Four ranks on a 2x2 grid each hold a quarter of every weight and activation:

                   features 0-127   features 128-255
  sequences 1-8        rank 0            rank 1
  sequences 9-16       rank 2            rank 3
"""


def demo(out: str | None = None, steps: int | None = None) -> None:
    names = ("lambent-demo" if n == 1 else f"lambent-demo-{n}" for n in itertools.count(1))
    folder = Path(out or next(name for name in names if not Path(name).exists()))
    # Topics repeat whole paragraphs, which would put training text into the held-out set.
    paragraphs = dict.fromkeys("\n\n".join(topics.values()).split("\n\n"))
    say("Training a small Llama with LAMB on Python's language reference.")
    say(_LAYOUT)
    with tempfile.TemporaryDirectory() as scratch:
        text = Path(scratch, "python-reference.txt")
        text.write_text("\n\n".join(paragraphs), encoding="utf-8")
        run = jobs.train(
            model="tiny",
            data=text,
            out=folder,
            batch=_BATCH,
            context=_CONTEXT,
            dropout=0.1,
            tensor="2x2",
            device="cpu",
            steps=_steps_for_this_machine() if steps is None else steps,
        )
    say("A sample:\n")
    jobs.sample(model=run.model, prompt="The “for” statement", tokens=100, stream=sys.stdout)
    say("\nA video from the built-in demonstration model, with and without a calibrated cache.")
    video.generate(
        prompt="a red circle moving left",
        out=folder / "video.gif",
        cache="tuned",
        compare=True,
        device="cpu",
    )


def _steps_for_this_machine() -> int:
    """Chips differ fivefold, and the demo should take about a minute on each."""
    import torch

    from lambent import devices, ops

    dtype = devices.compute_type("auto")
    x, weight = torch.ones(2048, 256, dtype=dtype), torch.ones(4096, 256, dtype=dtype)
    labels = torch.zeros(2048, dtype=torch.long)
    times = []
    for _ in range(4):
        start = time.perf_counter()
        ops.linear_cross_entropy(x, weight, labels)
        times.append(time.perf_counter() - start)
    step_over_probe = 12
    return max(50, min(_MOST_STEPS, round(_SECONDS / (step_over_probe * min(times)))))
