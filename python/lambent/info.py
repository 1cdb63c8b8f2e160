import platform
from pathlib import Path

from lambent import _options, cache


def info(cmake_dir: bool = False) -> str:
    cmake = Path(_options.__file__).parent / "lib/cmake/Lambent"
    if cmake_dir:
        return str(cmake)

    import torch

    from lambent import devices
    from lambent.native import core

    cards = devices.cards()
    facts = {
        "lambent": _options.version,
        "torch": torch.__version__,
        "python": platform.python_version(),
        "instruction set": core.instruction_set(),
        "CPU precision": "bf16" if core.uses_bf16("auto", devices.CPU) else "fp32",
        "threads": torch.get_num_threads(),
        "devices": ", ".join(["cpu", *map(cards.get_device_name, range(cards.device_count()))]),
        "CUDA kernels": _card_kernels(),
        "cache": cache.root(),
        "CMake folder": cmake,
    }
    return "\n".join(f"{name:<16} {value}" for name, value in facts.items())


def _card_kernels() -> str:
    import torch

    from lambent import devices
    from lambent.native import core

    if not _options.cuda_architectures:
        return "not built (they need nvcc, a CUDA torch and LAMBENT_CUDA not OFF); ATen forms serve"
    built = f"built for {_options.cuda_architectures}"
    if not devices.cards().device_count():
        return f"{built}; there is no card"
    asked = core.use_card_kernels(True)
    usable = core.has_card_kernels(torch.device(core.card_type(), 0))
    core.use_card_kernels(asked)
    if not usable:
        return f"{built}, which this card or its driver cannot run; the ATen forms are in use"
    return f"{built}; " + ("in use" if asked else "LAMBENT_CUDA_KERNELS=1 turns them on")
