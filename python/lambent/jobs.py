"""The commands as functions. Each takes its command's options as keywords, and `config`."""

import json
import signal
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from tokenizers.decoders import DecodeStream

from lambent import charts, display, launcher
from lambent.errors import Error
from lambent.inputs import JobFiles
from lambent.options import resolve

if TYPE_CHECKING:
    from lambent import _core


@dataclass(frozen=True)
class Run:
    """What a training run left behind."""

    model: Path
    metrics: list[dict[str, Any]] = field(repr=False)
    loss: float | None
    eval_loss: float | None


def train(**given: Any) -> Run:
    """Trains a model and saves it in `out`/model.

    On SIGTERM or SIGUSR1 it saves a checkpoint and raises SystemExit; on Ctrl-C, KeyboardInterrupt.
    """
    options = resolve("train", given)
    generated = options["model"] == "shapes"
    files = None if generated else JobFiles(options, weights=not options["from_scratch"])
    from lambent import devices, ranks
    from lambent.native import core

    # Settled here, since the library would start CUDA to do it, and the ranks are yet to be forked.
    options["device"] = "cpu" if devices.choose(options["device"]) == devices.CPU else "cuda"
    inputs = files.for_core() if files else core.Inputs()
    out = Path(options["out"])
    job = core.TrainJob(json.dumps(options), inputs, launcher.launched())

    def run() -> int:
        signals = ranks.run(partial(_train_on_rank, job, out), job.ranks, options)
        return max(signals) and (core.stop_signal() or max(signals))

    try:
        # A launcher of local ranks passes signals on.
        stopped_by = (
            run() if launcher.launched() or job.ranks == 1 else core.noting_stop_signals(run)
        )
    finally:
        core.empty_cache()
    if stopped_by:
        raise KeyboardInterrupt if stopped_by == signal.SIGINT else SystemExit(128 + stopped_by)
    metrics = charts.read_metrics(out)
    if launcher.leads():
        charts.draw(metrics, out / "training.png")
        display.say(f"the model is in {out / 'model'}, and the curves in {out / 'training.png'}")
    last = {name: value for line in metrics for name, value in line.items()}
    return Run(out / "model", metrics, last.get("loss"), last.get("eval_loss"))


def _train_on_rank(job: "_core.TrainJob", out: Path, cluster: "_core.Cluster") -> int:
    """0, or the signal that stopped the run."""
    from lambent.native import core

    trainer = core.Trainer(job, cluster)

    def run() -> int:
        if cluster.rank > 0:
            trainer.run(lambda _: None)
        elif trainer.complete:
            display.say(f"the run in {out} is complete")
        else:
            with display.training(trainer.steps) as show, charts.tensorboard(out) as record:

                def observe(text: str) -> None:
                    show(line := json.loads(text))
                    record(line)

                display.say(_summary(job, trainer))
                trainer.run(observe)
            if not trainer.complete:
                display.say(f"stopped after step {trainer.steps_done}; --resume continues")
        return 0 if trainer.complete else int(core.stop_signal() or signal.SIGTERM)

    try:
        return core.noting_stop_signals(run)  # until now, a signal had nothing to save
    finally:
        trainer = None  # type: ignore[assignment]  # a traceback would keep its memory and its lock


def _summary(job: "_core.TrainJob", trainer: "_core.Trainer") -> str:
    options = json.loads(trainer.options())
    start = "from scratch" if options["from_scratch"] else "pretrained"
    if trainer.steps_done:
        start = f"resumed after step {trainer.steps_done}"
    model = f"{trainer.parameters / 1e6:,.1f}M parameters, {start}"
    stages = (
        f"{s.sequences:,} sequences of up to {s.context:,} tokens ({s.held_out:,} more held out), "
        f"{s.batch} a step; {options['optimizer']} at lr {s.lr:.3g} after {s.warmup} steps"
        for s in job.stages
    )
    where = f"in {options['precision']} on {options['device']}; {job.layout}"
    return "\n".join([f"{model}, {where}", "\nthen ".join(stages), *job.remarks])


def prepare(**given: Any) -> list[Path]:
    """Tokenises text, or decodes images, into the cache. Returns the .npy files."""
    return JobFiles(resolve("prepare", given), weights=False).arrays()


def evaluate(**given: Any) -> dict[str, float]:
    """The loss, the accuracy and the number of predictions, on all of `data`."""
    options = resolve("eval", given)
    files = JobFiles(options)
    inputs = files.for_core()
    from lambent import ranks
    from lambent.native import core

    def on_rank(cluster: core.Cluster) -> tuple[float, float, int, int]:
        if cluster.rank > 0:
            return core.evaluate(json.dumps(options), inputs, cluster, lambda _: None)
        with display.activity("evaluating") as show:
            return core.evaluate(
                json.dumps(options), inputs, cluster, lambda done: show(f"{done:.0%}")
            )

    loss, accuracy, tokens, too_long = ranks.run(on_rank, files.rank_count, options)[0]
    core.empty_cache()
    if too_long and launcher.leads():
        display.say(f"examples that were longer than the context, and were cut to it: {too_long}")
    return {"loss": loss, "accuracy": accuracy, "tokens": tokens}


def sample(*, stream: TextIO | None = None, **given: Any) -> str:
    """The text that follows or answers `prompt`. A `stream` gets it as it comes."""
    options = resolve("sample", given)
    files = JobFiles(options)
    inputs = files.for_core()
    from lambent.native import core

    tokenizer = files.tokenizer
    has_template = bool(tokenizer.wrapper.chat_template)
    if options["chat"] and not has_template:
        raise Error("--chat needs a chat template, and the model's tokenizer has none.")
    shown = options["prompt"]
    if has_template and options["chat"] is not False:
        question = [{"role": "user", "content": shown}]
        prompt, shown = tokenizer.encode(tokenizer.chat(question, asking=True)), ""
    else:
        prompt = tokenizer.start + tokenizer.encode(shown) or tokenizer.end
    decoder = DecodeStream(prompt, skip_special_tokens=True)
    parts: list[str] = []

    def hear(token: int) -> None:
        parts.append(decoder.step(tokenizer.backend, token) or "")
        if stream:
            print(
                shown if len(parts) == 1 else "",
                parts[-1],
                sep="",
                end="",
                file=stream,
                flush=True,
            )

    core.sample(json.dumps(options), prompt, inputs, hear)
    core.empty_cache()
    if stream:
        print("" if parts else shown, file=stream)
    return "".join(parts)
