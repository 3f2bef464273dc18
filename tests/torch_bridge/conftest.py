import logging

import pytest


@pytest.fixture(autouse=True, scope="session")
def untraced():
    """pytest listens to every logger that does not propagate, and PyTorch then logs at length."""
    import torch._logging  # noqa: F401

    logging.getLogger("torch.__trace").propagate = True
    logging.getLogger("torch.__trace").handlers.clear()
