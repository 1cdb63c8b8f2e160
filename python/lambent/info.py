import platform
from pathlib import Path

from lambent import _options, cache


def info(cmake_dir: bool = False) -> str:
    cmake = Path(_options.__file__).parent / "lib/cmake/Lambent"
    if cmake_dir:
        return str(cmake)

    import torch

    from lambent.native import core

    cards = [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())]
    facts = {
        "lambent": _options.version,
        "torch": torch.__version__,
        "python": platform.python_version(),
        "instruction set": core.instruction_set(),
        "CPU precision": "bf16" if core.has_bf16_arithmetic() else "fp32",
        "threads": torch.get_num_threads(),
        "devices": ", ".join(["cpu", *cards]),
        "cache": cache.root(),
        "CMake folder": cmake,
    }
    return "\n".join(f"{name:<16} {value}" for name, value in facts.items())
