"""Each stage imports only earlier ones, and no modules import each other in a circle."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import mountain_goat

PACKAGE = Path(mountain_goat.__file__).parent
ORDER = (
    "limits", "formats", "diagnostics", "abi", "files", "text", "environment", "syntax", "ir",
    "elaborate", "transforms", "schedule", "codegen", "runtime", "driver", "checking", "sweeps",
    "shipping", "api", "models", "serving", "exporting", "editor", "torch", "cli",
)  # fmt: skip
ENTRANCES = (PACKAGE / "__init__.py", PACKAGE / "__main__.py")
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(PACKAGE.rglob("*.py"))
    if path not in ENTRANCES
}


def imports(module):
    """The modules that this one imports, also inside functions or only for types."""
    path = MODULES[module]
    package = ".".join(path.relative_to(PACKAGE.parent).parent.parts)
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{source}.{alias.name}" for alias in node.names]
        for name in (n.partition(".")[2] for n in names if n.startswith("mountain_goat.")):
            yield from [n for n in (name, name.rpartition(".")[0]) if n in MODULES][:1]


def stage_of(module):
    return module.partition(".")[0]


def test_every_stage_has_its_place():
    assert set(map(stage_of, MODULES)) == set(ORDER)


@pytest.mark.parametrize("stage", ORDER)
def test_a_stage_imports_only_earlier_ones(stage):
    forward = [
        f"{module} imports {name}"
        for module in MODULES
        if stage_of(module) == stage
        for name in imports(module)
        if ORDER.index(stage_of(name)) > ORDER.index(stage)
    ]
    assert not forward


def test_there_is_no_circle_of_imports():
    graph = {module: set(imports(module)) for module in MODULES}
    assert set(TopologicalSorter(graph).static_order()) == set(MODULES)  # A circle raises.


def test_the_back_ends_are_siblings():
    for module in MODULES:
        for one, other in (("codegen.cpu", "codegen.gpu"), ("codegen.gpu", "codegen.cpu")):
            if module.startswith(one):
                assert not [name for name in imports(module) if name.startswith(other)], module
