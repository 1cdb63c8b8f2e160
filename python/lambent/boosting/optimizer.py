"""The optimizer that boost returns."""

import io
import json
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lambent.boosting.rules import Rules
from lambent.errors import Error, first_line
from lambent.native import core

_REST = "rest.pt"


class BoostedOptimizer(torch.optim.Optimizer):
    """It shares the given optimizer's groups. All ranks must call its methods together."""

    grad_norm: Tensor | None = None  # of the last step, before clipping

    def __init__(
        self,
        model: torch.nn.Module,
        rules: Rules,
        booster: core.Booster,
        trained: dict[Tensor, int],
        clip: float,
        rank: int,
    ) -> None:
        source = rules.source
        self.__setstate__(
            {"defaults": source.defaults, "state": {}, "param_groups": source.param_groups}
        )
        self._model, self._rules, self._booster, self._clip = model, rules, booster, clip
        self._rank = rank
        self._places = {p: i for i, p in enumerate(model.parameters()) if p in trained}
        self._frozen = [p for p in self._listed() if p not in trained and p.numel()]
        if source.state:
            self.load_state_dict(source.state_dict())
            source.state.clear()

    def _listed(self) -> list[Tensor]:
        return [p for group in self.param_groups for p in group["params"]]

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        raise Error("add parameter groups before boost(); it has laid out their state.")

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        if any(p.requires_grad for p in self._frozen):
            raise Error(
                "a parameter that was frozen at boost() now requires a gradient; unfreeze it "
                "before boost(), and freeze it after until it is to be trained."
            )
        rules = self._rules
        self.grad_norm = self._booster.step(
            rules.kind, rules.settings(), self._clip or rules.clip()
        )
        setattr(rules.source, "_opt_called", True)  # noqa: B010 (for a scheduler made earlier)
        return loss

    def wait(self) -> None:
        """Serves the other ranks' passes until all have called it.

        Under zero=3, call it before a collective of your own if some ranks ran the model more.
        """
        self._booster.wait()

    def _settings(self) -> list[dict[str, Any]]:
        return [{k: v for k, v in group.items() if k != "params"} for group in self.param_groups]

    def _check_groups(self, groups: list[dict[str, Any]]) -> None:
        if len(groups) != len(self.param_groups):
            raise Error(f"{len(groups)} parameter groups were saved, not {len(self.param_groups)}.")

    def _set_groups(self, groups: list[dict[str, Any]]) -> None:
        for group, saved in zip(self.param_groups, groups, strict=True):
            group.update({k: v for k, v in saved.items() if k != "params"})

    def state_dict(self) -> dict[str, Any]:
        """Whole, as the given optimizer would have it in one process."""
        whole = super().state_dict()
        keys = {p: key for key, p in enumerate(self._listed())}
        names = self._booster.state_names()
        for (p, place), count in zip(self._places.items(), self._booster.updates, strict=True):
            if count:
                state = {name: self._booster.whole(place, name).cpu() for name in names}
                whole["state"][keys[p]] = state | {"step": torch.tensor(float(count))}
        return whole

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._check_groups(groups := state_dict["param_groups"])
        keys = [(key, group) for group in groups for key in group["params"]]
        if len(keys) != len(self._listed()):
            raise Error(f"{len(keys)} parameters were saved, not {len(self._listed())}.")
        saved = dict(zip(self._listed(), keys, strict=True))
        counts, names = [], self._booster.state_names()
        for p, place in self._places.items():
            key, group = saved[p]
            state = state_dict["state"].get(key, {})
            for name in names:
                if state and name not in state:
                    raise Error(f"the saved state lacks {name}; it is another optimizer's.")
                value = state.get(name)
                self._booster.assign(place, name, torch.zeros(p.shape) if value is None else value)
            counts.append(int(state.get("step", group.get("step", bool(state)))))
        self._booster.updates = counts
        self._set_groups(groups)

    def _untrained(self, frozen: bool) -> dict[str, Tensor]:
        parameters = self._model.named_parameters() if frozen else ()
        stored = self._model.named_buffers()
        return dict(stored) | {name: p for name, p in parameters if p not in self._places}

    def save(self, folder: str | os.PathLike[str], *, frozen: bool = True, **extra: Any) -> None:
        """Writes the model and this optimizer into a new folder, which any layout can load.

        `extra` may hold tensors and plain data, such as a scheduler's state_dict. Without
        `frozen`, parameters that are not trained are left out.
        """
        path = Path(folder).absolute()
        if path.exists():
            raise Error(f"{folder} exists; name a new folder for each checkpoint.")
        try:
            torch.save(extra, trial := io.BytesIO())
            torch.load(io.BytesIO(trial.getvalue()), weights_only=True)
        except (pickle.PickleError, AttributeError, TypeError) as error:
            raise Error("a checkpoint's extras must be tensors and plain Python data.") from error
        copies = ((name, x.detach()) for name, x in self._untrained(frozen).items())
        tensors = {name: x.cpu() for name, x in copies if self._rank == 0}

        def write_rest(partial: Path) -> None:
            with (partial / _REST).open("wb") as file:
                torch.save({"tensors": tensors, "groups": self._settings(), "extra": extra}, file)
                file.flush()
                os.fsync(file.fileno())

        self._booster.save(path, '{"boosted": true}', write_rest)

    def load(self, folder: str | os.PathLike[str]) -> dict[str, Any]:
        """Restores what save() wrote, or a checkpoint of `lambent train`. Returns the extras."""
        path = Path(folder)
        rest: dict[str, Any] = {"tensors": {}, "groups": self._settings(), "extra": {}}
        if "boosted" in json.loads(core.checkpoint_run(path)):
            try:
                rest = torch.load(path / _REST, weights_only=True, mmap=True)
            except (OSError, RuntimeError, pickle.PickleError) as error:
                raise Error(f"cannot read {path / _REST}: {first_line(error)}") from error
        self._check_groups(rest["groups"])
        targets = self._untrained(frozen=True)
        for name, value in rest["tensors"].items():
            if name not in targets or targets[name].shape != value.shape:
                raise Error(f"{folder} has {name} of {tuple(value.shape)}, and the model has not.")
        self._booster.load(path)
        with torch.no_grad():
            for name, value in rest["tensors"].items():
                targets[name].copy_(value)
        self._set_groups(rest["groups"])
        extra: dict[str, Any] = rest["extra"]
        return extra
