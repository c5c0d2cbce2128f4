import json
import os
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from hypothesis import settings

from tests.graphs import numbered_data

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
shared_ray = ExitStack()


def pytest_addoption(parser):
    parser.addoption("--torch-sparse", action="store_true", help="expect torch_sparse to be used")


def uses_the_shared_ray(item):
    is_on_ray = hasattr(item, "callspec") and item.callspec.params.get("runtime") == "ray"
    return is_on_ray or "two_cpus" in item.fixturenames


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    """The tests on the shared Ray come first, in one process. The others are dealt out by file."""
    for item in items:
        if uses_the_shared_ray(item) and item.get_closest_marker("slow_on_ray"):
            item.add_marker(pytest.mark.slow)
        group = "ray" if uses_the_shared_ray(item) else item.nodeid.partition("::")[0]
        item.add_marker(pytest.mark.xdist_group(group))
    yield
    items.sort(key=lambda item: not uses_the_shared_ray(item))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(nextitem):
    """Any other test finds no Ray, so that it stays in its process or starts its own cluster."""
    try:
        return (yield)
    finally:
        if nextitem is None or not uses_the_shared_ray(nextitem):
            shared_ray.close()


@contextmanager
def local_ray(**resources):
    import ray

    from raygraph.runtime.ray.session import connect

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_OVERRIDE_RESOURCES", json.dumps(resources))
        patch.setenv("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.5")
        patch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)  # Workers import test modules.
        connect(quiet=True, tuned=True)
        yield ray.get_runtime_context().gcs_address
        ray.shutdown()


@pytest.fixture(scope="module")
def two_cpus():
    """The address of a real local Ray, which the tests of all modules share."""
    import ray

    if not ray.is_initialized():
        shared_ray.enter_context(local_ray(CPU=2, GPU=0))
    return ray.get_runtime_context().gcs_address


@pytest.fixture(scope="module", params=["local", "ray"])
def runtime(request):
    """Runs a test on each runtime."""
    if request.param == "ray":
        request.getfixturevalue("two_cpus")
    return request.param


@pytest.fixture(autouse=True, scope="session")
def no_cluster_of_the_users():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RAY_ADDRESS", raising=False)
        yield


@pytest.fixture(scope="module")
def numbered(tmp_path_factory):
    """`numbered_data()` in three partitions."""
    from raygraph import Graph

    return Graph.from_pyg(numbered_data(), tmp_path_factory.mktemp("numbered"), partitions=3)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("RAYGRAPH_TEST_DATA"):
        pytest.skip("RAYGRAPH_TEST_DATA is not set")
    return Path(os.environ["RAYGRAPH_TEST_DATA"]).resolve(strict=True)


@pytest.fixture
def command(capsys):
    """Runs the command line in this process, and returns what it printed."""
    from raygraph.cli import main

    def run(*words):
        capsys.readouterr()
        code = main([str(word) for word in words])
        printed = capsys.readouterr()
        assert code == 0, printed.err
        return printed.out

    return run


@pytest.fixture
def refusal(capsys):
    """Runs a command that must fail with one message, and returns that."""
    from raygraph.cli import main

    def run(*words):
        capsys.readouterr()
        assert main([str(word) for word in words]) == 1
        printed = capsys.readouterr().err
        assert printed.count("raygraph: error: ") == 1
        (message,) = printed.partition("raygraph: error: ")[2].splitlines()
        return message

    return run
