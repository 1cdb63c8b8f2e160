"""From a choice of cache to a schedule, and what a generation did with it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lambent import cache
from lambent.errors import Error
from lambent.native import core


def default_schedule_file(model: str) -> Path:
    """Where `lambent calibrate` keeps a model's schedule."""
    name = str(Path(model).resolve()) if Path(model).exists() else model
    return cache.root() / "schedules" / f"{hashlib.sha256(name.encode()).hexdigest()[:32]}.json"


@dataclass(frozen=True)
class Caching:
    cache: str = "off"
    schedule: Path | str | None = None
    pab: dict[str, Any] = field(default_factory=dict)  # changes to the model's settings
    row: str | None = None  # of the stack, while calibrating

    def __post_init__(self) -> None:
        if self.cache not in ("off", "pab", "tuned"):
            raise Error(f"the cache must be off, pab or tuned, not {self.cache!r}.")
        if self.schedule and self.cache != "tuned":
            raise Error("a schedule is for cache='tuned'.")
        if self.pab and self.cache != "pab":
            raise Error(f"{next(iter(self.pab))!r} is not an option of cache={self.cache!r}.")

    def schedule_for(
        self, model: core.VideoModel, name: str, timesteps: Sequence[float]
    ) -> core.Schedule:
        if self.cache == "off":
            return core.Schedule(timesteps)
        if self.cache == "tuned":
            return core.stack_schedule(self.row or model.scheduled_row(self._file(name)), timesteps)
        options = model.pab()
        for option, value in self.pab.items():
            try:
                setattr(options, option, value)
            except (AttributeError, TypeError):
                raise Error(
                    f"PAB cannot take {option}={value!r}; docs/video.md lists its options."
                ) from None
        return model.pab_schedule(timesteps, options)

    def _file(self, name: str) -> Path:
        if self.schedule:
            return Path(self.schedule)
        for path in (default_schedule_file(name), Path(name, "schedule.json")):
            if name and path.exists():
                return path
        raise Error(
            f"{name or 'this model'} has no tuned schedule; make one with `lambent calibrate`."
        )


@dataclass(frozen=True)
class Report:
    """One generation, on this rank."""

    seconds: float  # in the denoiser
    skipped: dict[str, tuple[int, int]]  # for each kind of site, so many of so many visits
    stored_bytes: int  # at the most
    sent_bytes: int
    rows: list[tuple[str, int, str]] = field(repr=False)  # kind, block, and an action for each step

    @staticmethod
    def of(generation: core.Generation, schedule: core.Schedule) -> "Report":
        skipped = {kind: counts for kind, counts in generation.skipped.items() if counts[0]}
        return Report(
            generation.seconds,
            skipped,
            generation.stored_bytes,
            generation.sent_bytes,
            schedule.rows,
        )
