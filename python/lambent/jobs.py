"""The commands as functions. Each takes its command's options as keywords, and `config`."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

from tokenizers.decoders import DecodeStream

from lambent import charts, display
from lambent.inputs import JobFiles
from lambent.options import resolve


@dataclass(frozen=True)
class Run:
    """What a training run left behind."""

    model: Path
    metrics: list[dict[str, Any]] = field(repr=False)
    loss: float | None
    eval_loss: float | None


def train(**given: Any) -> Run:
    """Trains a model and saves it in `out`/model."""
    options = resolve("train", given)
    inputs = JobFiles(options, weights=not options["from_scratch"]).for_core()
    from lambent.native import core

    out = Path(options["out"])
    trainer = core.Trainer(json.dumps(options), inputs)
    try:
        display.say(_summary(trainer))
        with (
            display.training(trainer.steps) as show,
            charts.tensorboard(out / "tensorboard") as record,
        ):

            def observe(text: str) -> None:
                line = json.loads(text)
                show(line)
                record(line)

            trainer.run(observe)
    finally:
        del trainer
        core.empty_cache()
    metrics = charts.read_metrics(out)
    charts.draw(metrics, out / "training.png")
    display.say(f"saved {out / 'model'}; the curves are in {out / 'training.png'}")
    last = {name: value for line in metrics for name, value in line.items()}
    return Run(out / "model", metrics, last.get("loss"), last.get("eval_loss"))


def _summary(trainer: Any) -> str:
    return (
        "{millions:,.1f}M parameters, {start}, in {precision} on {device}; "
        "{optimizer} at lr {lr:g}\n"
        "{sequences:,} sequences of {context:,} tokens ({held_out:,} more held out), {batch} a step"
    ).format(
        **(options := json.loads(trainer.options())),
        millions=trainer.parameters / 1e6,
        start="from scratch" if options["from_scratch"] else "pretrained",
        sequences=trainer.sequences,
        held_out=trainer.held_out,
    )


def prepare(**given: Any) -> list[Path]:
    """Tokenises data into the cache, where a later job finds it. Returns the token files."""
    return JobFiles(resolve("prepare", given), weights=False).token_files()


def evaluate(**given: Any) -> dict[str, float]:
    """Next-token loss, accuracy and the number of predicted tokens, on all of `data`."""
    options = resolve("eval", given)
    inputs = JobFiles(options).for_core()
    from lambent.native import core

    with display.activity("evaluating") as show:
        loss, accuracy, tokens = core.evaluate(
            json.dumps(options), inputs, lambda done: show(f"{done:.0%}")
        )
    core.empty_cache()
    return {"loss": loss, "accuracy": accuracy, "tokens": tokens}


def sample(*, stream: TextIO | None = None, **given: Any) -> str:
    """The text that follows `prompt`. With a `stream`, both are written there as they come."""
    options = resolve("sample", given)
    files = JobFiles(options)
    inputs = files.for_core()
    from lambent.native import core

    tokenizer = files.tokenizer
    prompt = tokenizer.start + tokenizer.encode(options["prompt"]) or tokenizer.end
    decoder = DecodeStream(prompt, skip_special_tokens=True)
    parts: list[str] = []

    def hear(token: int) -> None:
        parts.append(decoder.step(tokenizer.backend, token) or "")
        if stream:
            print(
                options["prompt"] if len(parts) == 1 else "",
                parts[-1],
                sep="",
                end="",
                file=stream,
                flush=True,
            )

    core.sample(json.dumps(options), prompt, inputs, hear)
    core.empty_cache()
    if stream:
        print("" if parts else options["prompt"], file=stream)
    return "".join(parts)
