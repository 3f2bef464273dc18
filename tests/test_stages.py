"""Each stage imports only earlier ones."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

import mountain_goat

PACKAGE = Path(mountain_goat.__file__).parent
TOP_LEVEL = "the other top-level modules"
ORDER = (
    "limits", "diagnostics", "interface", "files", "syntax", "ir", "elaborate", "transforms",
    "schedule", "codegen", "runtime", TOP_LEVEL, "checking", "sweeps", "shipping", "api", "cli",
)  # fmt: skip
ENTRANCES = (PACKAGE / "__init__.py", PACKAGE / "__main__.py")
MODULES = [path for path in sorted(PACKAGE.rglob("*.py")) if path not in ENTRANCES]


def position(name):
    """A new folder must be given its place in ORDER."""
    return ORDER.index(name if name in ORDER or (PACKAGE / name).is_dir() else TOP_LEVEL)


def imported_stages(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = ".".join(path.relative_to(PACKAGE.parent).parent.parts)
            module = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{module}.{alias.name}" for alias in node.names]
        yield from (name.split(".")[1] for name in names if name.startswith("mountain_goat."))


def test_every_stage_exists():
    found = {position(path.relative_to(PACKAGE).parts[0].removesuffix(".py")) for path in MODULES}
    assert found == set(range(len(ORDER)))


@pytest.mark.parametrize("stage", ORDER)
def test_a_stage_imports_only_earlier_ones(stage):
    here = ORDER.index(stage)
    forward = [
        f"{path.relative_to(PACKAGE)} imports {name}"
        for path in MODULES
        if position(path.relative_to(PACKAGE).parts[0].removesuffix(".py")) == here
        for name in imported_stages(path)
        if position(name) > here
    ]
    assert not forward
