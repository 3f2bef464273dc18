import os
import shutil

import pytest


@pytest.fixture(autouse=True)
def strict_compiler_in_a_fresh_folder(tmp_path, monkeypatch):
    """Our own C must give no warnings either."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    monkeypatch.setenv("CC", os.environ.get("CC", "cc") + " -Wall -Wextra -Werror")
    monkeypatch.chdir(tmp_path)
