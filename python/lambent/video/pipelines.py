"""Puts the C++ denoiser into a diffusers pipeline, for the length of each call."""

import functools
import json
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.distributed import ProcessGroup

from lambent.errors import Error
from lambent.native import core
from lambent.video import refusals
from lambent.video.caching import Caching, Report

Pipe = TypeVar("Pipe")


def accelerate(
    pipe: Pipe,
    cache: str = "pab",
    *,
    schedule: Path | str | None = None,
    group: ProcessGroup | None = None,
    **pab: Any,
) -> Pipe:
    """Makes a Latte, CogVideoX or Wan 2.1 pipeline use Lambent's denoiser on its own weights.

    `cache` is "off", "pab" (whose settings `pab` may change) or "tuned". With a `group`, its ranks
    share each call; all must make it, with the same prompt and seed. restore() undoes this.
    """
    refusals.family([kind.__name__ for kind in type(pipe).__mro__])
    cluster = core.Cluster() if group is None else core.Cluster(group.group_name, pipe.device, None)  # type: ignore[attr-defined]
    attach(pipe, Caching(cache, schedule, pab), cluster)
    return pipe


def attach(pipe: Any, caching: Caching, cluster: core.Cluster) -> None:
    caching.schedule_for(
        borrow_model(pipe), pipe.name_or_path or "", [0]
    )  # fail now, not in a call
    restore(pipe)
    pipe.__class__ = _accelerated(type(pipe), caching, cluster)


def restore(pipe: Any) -> None:
    """Makes the pipeline diffusers' own again."""
    pipe.__class__ = getattr(pipe, "_lambent_base", type(pipe))


def report(pipe: Any) -> Report:
    """What the last call of an accelerated pipeline skipped, stored and sent."""
    last: Report | None = getattr(pipe, "_lambent_report", None)
    if last is None:
        raise Error("the pipeline has finished no call since it was accelerated.")
    return last


def borrow_model(pipe: Any) -> core.VideoModel:
    refusals.check(pipe)
    config = {
        **pipe.transformer.config,
        "_class_name": type(pipe.transformer).__name__,
        "_name_or_path": None,
    }
    return core.VideoModel(json.dumps(config), dict(pipe.transformer.named_parameters()))


def _accelerated(base: Any, caching: Caching, cluster: core.Cluster) -> type:
    @functools.wraps(base.__call__)
    def call(pipe: Any, *arguments: Any, **named: Any) -> Any:
        type(pipe)._lambent_report = None
        run = _Call(pipe, caching, cluster)
        transformer = pipe.transformer
        transformer.forward, pipe.encode_prompt = run.forward, run.encode_prompt
        try:
            result = base.__call__(pipe, *arguments, **named)
        finally:
            del transformer.forward, pipe.encode_prompt
        type(pipe)._lambent_report = run.report()
        return result

    # Under the same name, since save_pretrained records it.
    return type(
        base.__name__,
        (base,),
        {"__call__": call, "_lambent_base": base, "__module__": base.__module__},
    )


class _Call:
    """One call of a pipeline. It stands in for the transformer's forward."""

    def __init__(self, pipe: Any, caching: Caching, cluster: core.Cluster) -> None:
        self._pipe, self._caching, self._cluster = pipe, caching, cluster
        self._family = refusals.family([kind.__name__ for kind in type(pipe).__mro__])
        self._model = borrow_model(pipe)
        self._encode = pipe.encode_prompt
        self._started: tuple[core.Generation, core.Schedule] | None = None
        self._step = -1
        self._negative: Tensor | None = None
        self._pair: tuple[Tensor, Tensor, Tensor] | None = None  # latents, text and prediction

    def report(self) -> Report | None:
        return Report.of(*self._started) if self._started else None

    def encode_prompt(self, *arguments: Any, **named: Any) -> Any:
        _, self._negative = embeddings = self._encode(*arguments, **named)
        return embeddings

    def forward(
        self,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor,
        timestep: Tensor,
        image_rotary_emb: tuple[Tensor, Tensor] | None = None,
        enable_temporal_attentions: bool = True,
        return_dict: bool = False,
        **others: Any,
    ) -> tuple[Tensor]:
        if given := [name for name, value in others.items() if value is not None and value != {}]:
            raise Error(f"Lambent's denoiser does not take {given[0]}.")
        x, text = hidden_states, encoder_hidden_states
        if self._family == "WanPipeline":
            return (self._wan(x, timestep, text).to(x.dtype),)
        self._step += 1
        if self._family == "LattePipeline":
            return (self._predict(x, timestep, text, None, enable_temporal_attentions).to(x.dtype),)
        cos, sin = image_rotary_emb or (None, None)  # each angle stands twice
        angles = None if cos is None or sin is None else (cos[:, ::2].float(), sin[:, ::2].float())
        return (
            self._predict(x.transpose(1, 2), timestep, text, angles).transpose(1, 2).to(x.dtype),
        )

    def _wan(self, x: Tensor, timestep: Tensor, text: Tensor) -> Tensor:
        """Wan asks for its guidance branches in turn. Both run at the first call, so that ranks can
        share them."""

        def both(positive: Tensor, negative: Tensor) -> list[Tensor]:
            texts = torch.cat([positive, negative.to(positive)])
            return list(
                self._predict(torch.cat([x, x]), torch.cat([timestep, timestep]), texts).chunk(2)
            )

        if self._pair and self._pair[0] is x and self._negative is not None:
            _, positive, prediction = self._pair
            if text.equal(self._negative.to(text)):
                return prediction
            self._negative = text  # a callback has changed it
            return both(positive, text)[1]
        self._step += 1
        if self._negative is None or not self._pipe.do_classifier_free_guidance:
            return self._predict(x, timestep, text)
        first, second = both(text, self._negative)
        self._pair = x, text, second
        return first

    def _predict(
        self,
        x: Tensor,
        timestep: Tensor,
        text: Tensor,
        angles: tuple[Tensor, Tensor] | None = None,
        temporal: bool = True,
    ) -> Tensor:
        if self._started is None:
            timesteps = self._pipe.scheduler.timesteps.tolist()
            schedule = self._caching.schedule_for(
                self._model, self._pipe.name_or_path or "", timesteps
            )
            self._started = core.Generation(self._model, schedule, self._cluster), schedule
        prediction = self._started[0].predict(self._step, x, timestep, text, angles, temporal)
        if self._step + 1 == len(self._pipe.scheduler.timesteps):
            core.empty_cache()  # the VAE needs the room next
        return prediction
