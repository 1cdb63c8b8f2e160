"""scikit-build-core, asking for torch only where the user has none.

LibTorch has no stable ABI for what Lambent uses, so the build must see the torch that will be
imported. Listing torch as a build requirement would download the newest one instead.
"""

from typing import Any

from locate_torch import locate
from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403


def _torch() -> list[str]:
    return [] if locate() else ["torch>=2.11"]


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:  # type: ignore[no-redef]
    return build.get_requires_for_build_wheel(config_settings) + _torch()


def get_requires_for_build_editable(config_settings: Any = None) -> list[str]:  # type: ignore[no-redef]
    return build.get_requires_for_build_editable(config_settings) + _torch()
