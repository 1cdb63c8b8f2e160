"""`lambent video` and `lambent calibrate`. Each takes its command's options as keywords."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from lambent import devices, display, ranks
from lambent.errors import Error
from lambent.native import core
from lambent.options import resolve
from lambent.video import comparison, files, sources
from lambent.video.caching import Caching, Report, default_schedule_file


@dataclass(frozen=True)
class Video:
    frames: files.Frames = field(repr=False)  # [frames, height, width, 3]
    report: Report
    seconds: float  # of the whole job, loading included
    psnr: float | None = None  # these three with `compare`
    ssim: float | None = None
    uncached: Report | None = None


def _check_finite(*clips: Tensor) -> None:
    if not all(clip.isfinite().all() for clip in clips):
        raise Error("the frames are not finite; try --precision fp32, or --cache off.")


def _as_bytes(frames: Tensor) -> files.Frames:
    _check_finite(frames)
    return frames.clamp(0, 1).mul(255).round().byte().numpy()


@contextmanager
def _advising_on_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise Error(
            "the card has run out of memory; use fewer --frames, a smaller --height and --width, "
            "--cache off or more --ranks."
        ) from error


def generate(**given: Any) -> Video | None:
    """Writes a video to `out`, and returns it. Under a launcher, only the first rank does."""
    start = time.perf_counter()
    options = resolve("video", given)
    out = Path(options["out"])
    files.check_writable(out)
    load = cache(partial(sources.load, options, [options["prompt"]]))
    if devices.choose(options["device"]) == devices.CPU:
        load()  # forks share its memory; on cards, each rank loads its own
    cachings = [Caching(options["cache"], options["schedule"]), *[Caching()] * options["compare"]]

    def sample(caching: Caching, cluster: core.Cluster) -> tuple[Tensor, Report]:
        source = load()
        with display.activity(f"cache {caching.cache}", source.steps) as show:
            return source.sample(
                0, caching, cluster, lambda s: show(f"step {s + 1}/{source.steps}", s + 1)
            )

    def on_rank(cluster: core.Cluster) -> tuple[list[tuple[Tensor, Report]], int] | None:
        with _advising_on_memory():
            if cluster.rank == 0:
                return [sample(caching, cluster) for caching in cachings], load().steps
            for caching in cachings:
                load().sample(0, caching, cluster, lambda _: None)
        return None

    if not (outcome := ranks.run(on_rank, options["ranks"], options)[0]):
        return None
    results, steps = outcome
    clip, report = results[0]
    shown = frames = _as_bytes(clip)
    quality: dict[str, Any] = {}
    if options["compare"]:
        plain, uncached = results[1]
        quality = {
            "psnr": core.psnr(clip, plain),
            "ssim": core.ssim(clip, plain),
            "uncached": uncached,
        }
        captions = [
            f"no cache: {uncached.seconds:.2f} s",
            f"{options['cache']}: {report.seconds:.2f} s, "
            f"{uncached.seconds / report.seconds:.2f}x\n"
            "PSNR {psnr:.1f} dB, SSIM {ssim:.3f}".format(**quality),
        ]
        shown = comparison.side_by_side([_as_bytes(plain), frames], captions)
        comparison.draw_schedule(report.rows, steps, picture := out.with_suffix(".schedule.png"))
        display.say("; ".join(captions).replace("\n", ", ") + f"; the schedule is in {picture}")
    files.write(shown, out, options["fps"])
    video = Video(frames, report, time.perf_counter() - start, **quality)
    display.say(_summary(video, out))
    return video


def _summary(video: Video, out: Path) -> str:
    count, height, width, _ = video.frames.shape
    report = video.report
    skipped = ", ".join(f"{kind} {part}/{whole}" for kind, (part, whole) in report.skipped.items())
    return (
        f"wrote {out}: {count} frames of {width}x{height}; {report.seconds:.2f} s in the denoiser "
        f"({count / report.seconds:.3g} frames/s), {video.seconds:.2f} s in all\n"
        f"skipped: {skipped or 'nothing'}; stored: {report.stored_bytes / 2**20:.1f} MiB"
    )


@_advising_on_memory()
def calibrate(**given: Any) -> Path:
    """Finds a schedule for cache="tuned", and returns its file."""
    options = resolve("calibrate", given)
    source = sources.load(options, options["prompt"])
    out = Path(options["out"] or default_schedule_file(source.name))
    if not options["out"]:
        out.parent.mkdir(parents=True, exist_ok=True)
    files.check_writable(out)

    def clips(caching: Caching) -> list[Tensor]:
        return [
            source.sample(i, caching, core.Cluster(), lambda _: None)[0]
            for i in range(len(options["prompt"]))
        ]

    @cache
    def references() -> list[Tensor]:
        plain = clips(Caching())
        _check_finite(*plain)
        return plain

    tried: list[str] = []
    with display.activity("calibrating", options["trials"]) as show:

        def measure(row: str) -> float:
            tried.append(row)
            psnr = fmean(map(core.psnr, references(), clips(Caching("tuned", row=row))))
            show(
                f"schedule {len(tried)}: {row.count('c')} steps computed, {psnr:.1f} dB", len(tried)
            )
            return -math.inf if math.isnan(psnr) else psnr

        row, psnr = core.calibrate(
            source.steps, options["psnr"], options["speedup"] or 3, options["trials"], measure
        )
    with files.replacing(out) as draft:
        draft.write_text(source.model().schedule_file(row))
    display.say(f"{row}\n{row.count('c')} of {len(row)} steps are computed, at {psnr:.1f} dB")
    return out
