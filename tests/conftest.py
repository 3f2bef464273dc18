"""Settings shared by every test."""

import pytest


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """Keep the tests, and the commands they start, out of the user's compile cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MGC_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
