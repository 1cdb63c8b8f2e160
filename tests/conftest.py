import gc
import os

import pytest
import torch
from forms import use_form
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

BUILDS = core.instruction_sets()


def pytest_addoption(parser):
    parser.addoption(
        "--card",
        choices=["cuda", "stand-in"],
        help="Run the tests that are marked `card` or lie in tests/card, on this device.",
    )


def pytest_configure(config):
    if config.getoption("card") == "stand-in":
        from card import stand_in

        stand_in.install()
    elif not config.getoption("card"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # the other tests are of the CPU


def pytest_report_header(config):
    return f"under test: {config.getoption('card') or ', '.join(BUILDS)}"


def pytest_ignore_collect(collection_path, config):
    if not config.getoption("card"):
        return collection_path.name == "card" or None
    on_the_cpu_alone = collection_path.parent.name == "tests" and collection_path.suffix == ".py"
    return (on_the_cpu_alone and b"pytest.mark.card" not in collection_path.read_bytes()) or None


def pytest_collection_modifyitems(config, items):
    if config.getoption("card"):
        elsewhere = [item for item in items if item.get_closest_marker("cpu_only")]
        config.hook.pytest_deselected(items=elsewhere)
        # No process can be forked for the card once this one has used it.
        items[:] = sorted(
            (item for item in items if item not in elsewhere),
            key=lambda item: item.get_closest_marker("card") is not None,
        )


def pytest_collection_finish():
    gc.freeze()  # or each collection, in every forked rank too, walks all that was imported


def pytest_generate_tests(metafunc):
    on_card = metafunc.config.getoption("card")
    for name, builds in (("instruction_set", BUILDS), ("form", [BUILDS[0], "aten"])):
        if name in metafunc.fixturenames:
            metafunc.parametrize(name, ["kernels", "aten"] if on_card else builds, indirect=True)


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["LAMBENT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def device(request):
    """With --card, tests that are so marked make their tensors there."""
    use_form("kernels")
    if request.config.getoption("card") and request.node.get_closest_marker("card"):
        with torch.device(core.card_type(), 0) as card:
            assert core.has_card_kernels(card), "see `lambent info`"
            yield card
    else:
        yield torch.device("cpu")
    use_form("kernels")


@pytest.fixture
def instruction_set(request, device):
    """Each build of the kernels that this machine runs, and the ATen forms."""
    return use_form(request.param)


@pytest.fixture
def form(request, device):
    """The best kernels, and the ATen forms."""
    return use_form(request.param)
