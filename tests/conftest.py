import os

import pytest
from hypothesis import HealthCheck, settings
from lambent.native import core

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

KERNEL_BUILDS = [name for name in core.instruction_sets() if name != "aten"]


def pytest_report_header():
    return f"instruction sets under test: {', '.join(core.instruction_sets())}"


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["LAMBENT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def restore_instruction_set():
    yield
    core.set_instruction_set(KERNEL_BUILDS[0])


@pytest.fixture(params=core.instruction_sets())
def instruction_set(request):
    """Each build of the kernels that this machine runs, and the ATen forms."""
    core.set_instruction_set(request.param)
    return request.param


@pytest.fixture(params=[KERNEL_BUILDS[0], "aten"])
def form(request):
    """The best kernels, and the ATen forms."""
    core.set_instruction_set(request.param)
