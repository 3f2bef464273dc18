"""`mgc import`: ordinary files open, and nothing in any file runs."""

import json
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch.export import Dim

import mountain_goat
from mountain_goat.cli.main import execute

GRAPH, WEIGHTS = "models/model.json", "data/weights/model_weights_config.json"
TOUCH = "open('marker', 'w').close()"


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(3, 2)

    def forward(self, target):
        y = self.layer(target)
        return {"y": y.relu() if len(y.shape) and y.shape[0] % 2 == 0 else y}


class Touching:
    def __reduce__(self):
        return exec, (TOUCH,)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    assert not Path("marker").exists()


@pytest.fixture(scope="module")
def net():
    return Net()


@pytest.fixture(scope="module")
def members(net, tmp_path_factory):
    path = tmp_path_factory.mktemp("archives") / "net.pt2"
    program = torch.export.export(net, (torch.ones(4, 3),), dynamic_shapes=({0: Dim.AUTO},))
    torch.export.save(program, path)
    with zipfile.ZipFile(path) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def save(members, path="net.pt2"):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(f"net/{name}", content)


def changed(members, name, path, value):
    part = tree = json.loads(members[name])
    for key in path[:-1]:
        part = part[key]
    part[path[-1]] = value
    return members | {name: json.dumps(tree)}


def refusal(capsys, *flags):
    before = {x: x.read_bytes() for x in Path().iterdir()}
    assert execute(["import", "net.pt2", *flags]) == 2
    assert {x: x.read_bytes() for x in Path().iterdir()} == before
    return capsys.readouterr().err


def imported(model, *arguments, **named):
    torch.export.save(torch.export.export(model, arguments, named), "net.pt2")
    assert execute(["import", "net.pt2"]) == 0
    return mountain_goat.load("net.mg")


def test_a_model_keeps_its_values_and_its_guards_but_not_its_pickles(net, members, capsys):
    save(members | {"data/sample_inputs/model.pt": pickle.dumps(Touching())})
    assert execute(["import", "net.pt2"]) == 0
    assert "wrote net.safetensors: 2 tensors" in capsys.readouterr().out
    module, x = mountain_goat.load("net.mg"), torch.randn(6, 3)
    torch.testing.assert_close(torch.tensor(module.forward(module.weights, x)["y"]), net(x)["y"])
    with pytest.raises(mountain_goat.RunError, match="assert"):
        module.forward(module.weights, x[:5])


@pytest.mark.thinned
def test_nothing_is_lost(members, capsys):
    save(members)
    assert execute(["import", "net.pt2"]) == execute(["import", "net.pt2"]) == 0
    for path in Path("net.mg"), Path("net.safetensors"):
        original = path.read_bytes()
        path.write_bytes(original + b"# mine\n")
        assert "--force" in refusal(capsys)
        assert execute(["import", "net.pt2", "--force"]) == 0 and path.read_bytes() == original
    Path("link.mg").symlink_to("net.pt2")
    assert "would replace net.pt2" in refusal(capsys, "-o", "link", "--force")
    Path("other.safetensors").mkdir()
    assert execute(["import", "net.pt2", "-o", "other"]) == 3 and not Path("other.mg").exists()


NODE = "graph_module", "graph", "nodes", -1
SIZE = "graph_module", "graph", "tensor_values", "target", "sizes", 0, "as_expr"
SIGNATURE = "graph_module", "module_call_graph", 0, "signature"
WEIGHT = "config", "layer.weight"


@pytest.mark.parametrize(
    ("name", "path", "value", "cause"),
    [
        (WEIGHTS, (*WEIGHT, "use_pickle"), True, "'layer.weight' is no plain tensor but a pickle"),
        (WEIGHTS, (*WEIGHT, "tensor_meta", "storage_offset"), {"as_int": 9}, "damaged"),
        (GRAPH, (*SIZE, "expr_str"), TOUCH, "not plain arithmetic"),
        (GRAPH, (*SIZE, "expr_str"), f"Max({TOUCH!r}, Integer(1))", "not plain arithmetic"),
        (GRAPH, (*SIZE, "expr_str"), "Pow(Integer(9), Integer(99999999999))", "not plain"),
        (GRAPH, (*SIZE, "hint"), {"as_int": TOUCH}, "has text for"),
        (GRAPH, (*NODE, "target"), "torch.save", "'torch.save'"),
        (GRAPH, (*NODE, "target"), "_operator.call", "'_operator.call'"),
        (GRAPH, (*NODE, "target"), "torch.ops.aten.save.default", "aten.save"),
        (GRAPH, (*NODE, "target"), "torch.ops.aten.from_file.default", "from_file"),
        (GRAPH, (*NODE, "name"), f"{TOUCH}; x", "cannot be the name"),
        (GRAPH, (*NODE, "inputs", 0, "name"), f"x={TOUCH}, y", "cannot be the name"),
        (GRAPH, (*SIGNATURE, "forward_arg_names"), [f"x={TOUCH}"], "cannot be the name"),
        (GRAPH, ("guards_code",), [TOUCH], "a guard that we cannot check"),
    ],
)
def test_what_could_run_is_refused(members, capsys, name, path, value, cause):
    save(changed(members, name, path, value))
    assert cause in refusal(capsys)


def test_a_graph_that_contradicts_itself_is_refused(members, capsys):
    save(changed(members, GRAPH, (*SIZE[:-2], 1), {"as_int": 6}))
    assert "cannot trace the exported graph: a and b must have same" in refusal(capsys)


@pytest.mark.thinned
@pytest.mark.parametrize("strict", [False, True])
def test_guards_find_starred_arguments(strict):
    class Positional(torch.nn.Module):
        def forward(self, a, *xs):
            return a * 2 if xs[0].shape[0] > xs[1].shape[0] else a

    a, b, y = torch.ones(2), torch.ones(5), torch.ones(3)
    shapes = torch.export.ShapesCollection()
    shapes[b], shapes[y] = {0: Dim.AUTO}, {0: Dim.AUTO}
    program = torch.export.export(Positional(), (a, b, y), dynamic_shapes=shapes, strict=strict)
    torch.export.save(program, "net.pt2")
    assert execute(["import", "net.pt2"]) == 0
    forward = mountain_goat.load("net.mg").forward
    assert forward((), a, torch.ones(4), y).tolist() == [2, 2]
    with pytest.raises(mountain_goat.RunError):
        forward((), a, torch.ones(4), torch.ones(6))


@pytest.mark.thinned
def test_a_container_imports_nothing(members, monkeypatch):
    Path("touching.py").write_text(TOUCH)
    monkeypatch.syspath_prepend(".")
    _, tree = json.loads(
        json.loads(members[GRAPH])["graph_module"]["module_call_graph"][0]["signature"]["out_spec"]
    )
    tree["context"] = json.dumps([{"__enum__": True, "fqn": "touching:Kind", "name": "best"}])
    save(changed(members, GRAPH, (*SIGNATURE, "out_spec"), json.dumps([1, tree])))
    assert execute(["import", "net.pt2"]) == 0 and "best" in Path("net.mg").read_text()


def test_other_files_are_named_for_what_they_are(members, capsys):
    save(members)
    whole = Path("net.pt2").read_bytes()
    for content in b"", b"text", whole[: len(whole) // 2], pickle.dumps(Touching()):
        Path("net.pt2").write_bytes(content)
        assert "damaged or in another format" in refusal(capsys)
    torch.save(Touching(), "net.pt2")
    assert "torch.save" in refusal(capsys)
    torch.jit.trace(torch.nn.ReLU(), torch.ones(1)).save("net.pt2")
    assert "TorchScript" in refusal(capsys)


@pytest.mark.thinned
def test_bombs_are_refused(members, capsys):
    save(members | {GRAPH: b" " * (1 << 27)})
    assert "times its size" in refusal(capsys)
    meta = (*WEIGHT, "tensor_meta")
    members = changed(members, WEIGHTS, (*meta, "sizes"), [{"as_int": 1 << 20}] * 2)
    save(changed(members, WEIGHTS, (*meta, "strides"), [{"as_int": 0}] * 2))
    assert "times its size" in refusal(capsys)


@pytest.mark.thinned
def test_a_file_from_a_gpu_opens_without_one(members):
    on_gpu = b'"type": "cuda", "index": 0'
    moved = {n: x.replace(b'"type": "cpu", "index": null', on_gpu) for n, x in members.items()}
    assert on_gpu in moved[GRAPH] and on_gpu in moved[WEIGHTS]
    save(moved)
    assert execute(["import", "net.pt2"]) == 0


@pytest.mark.thinned
def test_weights_may_be_views_tied_narrow_or_oddly_named():
    odd = '", None) or open("marker", "w") or getattr(self, "x'

    class Odd(torch.nn.Module):
        def __init__(self):
            super().__init__()
            whole = torch.randn(4, 6)
            self.turned = self.tied = torch.nn.Parameter(whole[1:, ::2].T)
            self.register_buffer("row", whole[2, 3:], persistent=False)
            self.narrow = torch.nn.Parameter(torch.randn(3).bfloat16())
            self.constant = torch.randn(3)
            self.register_parameter(odd, torch.nn.Parameter(torch.randn(3)))
            self.add_module("a,\n(b", torch.nn.Linear(3, 3))

        def forward(self, x, *, scale):
            y = x @ self.turned @ self.tied + self.row * self.narrow.float() + self.constant
            return getattr(self, "a,\n(b")(y + getattr(self, odd)) * scale

    model, x, scale = Odd(), torch.randn(2, 3), torch.randn(3)
    module = imported(model, x, scale=scale)
    given = module.forward(module.weights, x, scale)
    torch.testing.assert_close(torch.tensor(given), model(x, scale=scale))
    assert safetensors.torch.load_file("net.safetensors")["narrow"].dtype == torch.bfloat16


@pytest.mark.thinned
def test_a_model_of_transformers_opens_without_that_library():
    from transformers import LlamaConfig, LlamaModel

    sizes = {"hidden_size": 16, "intermediate_size": 8, "num_attention_heads": 2, "vocab_size": 9}
    model = LlamaModel(LlamaConfig(**sizes, num_hidden_layers=1, use_cache=False)).eval()
    ids, shapes = torch.randint(9, (2, 5)), ({0: Dim.AUTO, 1: Dim.AUTO},)
    torch.export.save(torch.export.export(model, (ids,), dynamic_shapes=shapes), "net.pt2")
    assert without("transformers").returncode == 0
    module, ids = mountain_goat.load("net.mg"), torch.randint(9, (1, 7))
    given = module.forward(module.weights, ids)["last_hidden_state"]
    torch.testing.assert_close(torch.tensor(given), model(ids).last_hidden_state)


def without(package):
    code = (
        f"import sys; sys.modules[{package!r}] = None; import mountain_goat.cli.main as m; m.main()"
    )
    command = [sys.executable, "-c", code, "import", "net.pt2"]
    return subprocess.run(command, stderr=subprocess.PIPE, text=True)


@pytest.mark.thinned
def test_without_pytorch_the_error_says_how_to_get_it():
    assert "pip install 'mountain-goat[torch]'" in without("torch").stderr
