import pytest


@pytest.fixture(scope="module", autouse=True)
def compile_cache(tmp_path_factory):
    """One cache for a file's tests, so that each program is compiled once."""
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MGC_CACHE_DIR", str(folder))
        yield folder
