"""Settings shared by every test."""

import signal

import pytest


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """Keep the tests, and the commands they start, out of the user's compile cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MGC_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


def pytest_configure():
    """A shell starts `pytest &` with SIGINT ignored, and every command that the tests of Ctrl-C
    start would inherit that."""
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run every case of the thinned tests")


def pytest_collection_modifyitems(config, items):
    """Of a test marked `thinned(n)`, keep every nth diagonal of its grid of cases. So each value
    of one parameter still runs, with the others taking turns. With no n, keep none."""
    seen = {}

    def is_kept(item):
        if config.getoption("all") or not (mark := item.get_closest_marker("thinned")):
            return True
        if not mark.args:
            return False
        axes = (
            (seen.setdefault((item.function, axis), {}), name)
            for axis, name in enumerate(item.callspec._idlist)
        )
        return sum(names.setdefault(name, len(names)) for names, name in axes) % mark.args[0] == 0

    items[:] = filter(is_kept, items)
