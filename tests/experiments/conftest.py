"""Each test works in a folder of its own, with the fixtures of the command line's tests."""

from tests.interfaces.conftest import mgc, working_folder

__all__ = ["mgc", "working_folder"]
