"""ZeRO-3's parameters. Each is gathered by whatever operation uses it, in whichever module."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.utils._pytree import tree_leaves, tree_map_only

from lambent.boosting.forward import Passes
from lambent.errors import Error
from lambent.native import core

_NEED_NO_VALUES = {
    *("__set__", "__delete__", "__hash__", "__len__", "__dir__", "data_ptr", "untyped_storage"),
    *("size", "dim", "ndimension", "numel", "nelement", "stride", "element_size", "get_device"),
    *("is_floating_point", "is_complex", "is_contiguous", "requires_grad_", "register_hook"),
    *("register_post_accumulate_grad_hook", "new_zeros", "new_ones", "new_empty", "new_tensor"),
}
_VIEWS = {"T", "mT", "H", "mH", "data"}
_COPIES = {"detach", "clone", "cpu"}
_WRITES = {"__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__"}


class _Saved(NamedTuple):
    """A view of a weight that the backward pass will gather again."""

    parameter: "Sharded"
    size: torch.Size
    stride: tuple[int, ...]
    offset: int


class Sharded(torch.nn.Parameter):
    booster: core.Booster
    place: int
    passes: Passes
    own_dtype: torch.dtype  # before boost

    def __repr__(self) -> str:  # type: ignore[override]
        return f"Sharded(shape={tuple(self.shape)}, dtype={self.dtype})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        raise Error("a model under zero=3 cannot be copied; copy it first, or use state_dict().")

    @classmethod
    def __torch_function__(
        cls, function: Any, _: object, arguments: Any = (), settings: Any = None
    ) -> Any:
        settings = settings or {}
        name = getattr(function, "__name__", "")
        attribute = function.__self__.__name__ if name in ("__get__", "__set__") else None
        with torch._C.DisableTorchFunctionSubclass():
            if attribute == "data" and (name == "__set__" or not arguments[0].passes.running):
                raise Error(
                    "under zero=3 a parameter has no .data; read it with .detach(), and write to "
                    "it in place under torch.no_grad(), on all ranks."
                )
            if name in _NEED_NO_VALUES or (attribute and attribute not in _VIEWS):
                return function(*arguments, **settings)
            leaves = tree_leaves((arguments, settings))
            used = list({id(x): x for x in leaves if isinstance(x, cls)}.values())
            first = arguments[0] if arguments else leaves[0]
            written = tree_leaves(settings.get("out", first if _writes(name) else None))
            targets = [x for x in written if isinstance(x, cls)]
            idle = not used[0].passes.running
            if targets or (idle and name in _COPIES):
                return _on_whole_weights(function, arguments, settings, targets)
            if function is torch.nn.functional.linear and arguments:
                arguments = used[0].passes.cast_once(arguments[0]), *arguments[1:]
            result = _on_gathered_weights(lambda: function(*arguments, **settings), used)
            if (
                idle
                and not torch.is_grad_enabled()
                and type(result) is Tensor
                and result._is_view()
            ):
                return result.as_subclass(_Passing)
            return result


class _Passing(Tensor):
    """A view of a gathered weight, to which a write would be lost."""

    @classmethod
    def __torch_function__(
        cls, function: Any, _: object, arguments: Any = (), settings: Any = None
    ) -> Any:
        name = getattr(function, "__name__", "")
        if _writes(name) and isinstance(tree_leaves((arguments, settings))[0], cls):
            raise Error("under zero=3, write to the parameter itself, as in weight[0] = 0.")
        with torch._C.DisableTorchFunctionSubclass():
            return function(*arguments, **settings or {})


def _writes(name: str) -> bool:
    return name in _WRITES or (name.endswith("_") and not name.endswith("__"))


_PLAIN = (Tensor, Sharded)


def _on_whole_weights(function: Any, arguments: Any, settings: Any, targets: list[Sharded]) -> Any:
    """In full precision, for state_dict, load_state_dict and their like."""
    wholes: dict[int, Tensor] = {}

    def whole(p: Sharded) -> Tensor:
        value = p.booster.whole(p.place, "weight").to(p.own_dtype)
        return wholes.setdefault(id(p), value)

    arguments, settings = tree_map_only(Sharded, whole, (arguments, settings))
    result = function(*arguments, **settings)
    for target in targets:
        target.booster.assign(target.place, "weight", wholes[id(target)])
    return targets[0] if len(targets) == 1 else result


def _on_gathered_weights(call: Callable[[], Any], used: list[Sharded]) -> Any:
    by_address: dict[int, Sharded] = {}
    # Hooks that are there already, as for recomputation, keep all but the weights.
    outer = torch._C._autograd._top_saved_tensors_default_hooks(False)
    keep, restore = outer or (Tensor.detach, lambda x: x)

    def pack(x: Tensor) -> Any:
        address = x.untyped_storage().data_ptr() if type(x) in _PLAIN and not x.is_sparse else 0
        if address in by_address:
            return _Saved(by_address[address], x.size(), x.stride(), int(x.storage_offset()))
        return keep(x)

    def unpack(saved: Any) -> Any:
        if not isinstance(saved, _Saved):
            return restore(saved)
        p = saved.parameter
        p.passes.note_backward()
        return p.booster.fetch(p.place).as_strided(saved.size, saved.stride, saved.offset)

    with used[0].passes.precision() as stack, saved_tensors_hooks(pack, unpack):
        for p in used:
            stack.callback(setattr, p, "data", p.data)
            p.data = p.booster.fetch(p.place)
            by_address[p.data_ptr()] = p
        return call()


def attach(
    parameter: Any, index: int, booster: core.Booster, passes: Passes, dtype: torch.dtype
) -> None:
    parameter.own_dtype = dtype
    parameter.__class__ = Sharded
    parameter.booster, parameter.place, parameter.passes = booster, index, passes
