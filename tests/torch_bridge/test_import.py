"""The source that an exported program becomes: what it computes, and how it reads."""

import collections
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim, export
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils._pytree import tree_map

from mountain_goat import RunError, UsageError
from mountain_goat.torch.archives import opened
from mountain_goat.torch.importing import imported
from mountain_goat.torch.wrapping import wrapped
from tests.torch_bridge.importing import SLOPES, assert_same_gradients, loaded

slow = pytest.mark.thinned


class Of(nn.Module):
    """A model from its forward function and its parts."""

    def __init__(self, f, **parts):
        super().__init__()
        self.f = f
        for name, x in parts.items():
            is_buffer = torch.is_tensor(x) and not isinstance(x, nn.Parameter)
            (self.register_buffer if is_buffer else self.__setattr__)(name, x)

    def forward(self, x):
        return self.f(self, x)


class Block(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.up, self.down = nn.Linear(width, 32), nn.Linear(32, width)

    def forward(self, x):
        hidden, positive = self.up(x), x > 0
        return torch.where(positive, x, 0) + self.down(hidden.tanh()) * positive / torch.tensor(2.0)


def checked(model, folder, x, *others, sizes=None):
    net = loaded(export(model, (x,), dynamic_shapes=sizes and (sizes,)), folder)
    for each in (x, *others):
        ours = tree_map(torch.as_tensor, net.forward(net.weights, each))
        assert_close(ours, theirs := model(each), rtol=1e-4, atol=1e-4)
    if list(model.parameters()):
        assert_same_gradients(net, model, theirs, [each])
    return net, (folder / "net.mg").read_text()


def test_like_layers_are_one_def_in_a_loop(tmp_path):
    model = nn.Sequential(
        nn.Linear(2, 4), Block(), Block(), Block(), nn.Linear(4, 4), nn.Linear(4, 1)
    )
    _, source = checked(model, tmp_path, torch.randn(3, 2), torch.randn(1, 2), sizes={0: Dim("n")})
    assert re.findall(r"def (\w+)", source) == ["block", "forward", "slopes"]
    assert "for layer in weights[1:4] { hidden = block(layer, hidden) }" in source
    assert "input: tensor[batch?, 2]" in source
    assert "let up = nn.linear(x, w.up)" in source and "let mask = x > 0" in source


@slow
def test_layers_with_gaps_and_results_on_the_way(tmp_path):
    def f(self, x):
        states = [x := layer(x) for layer in self.layers]
        return self.gaps(x), states[0]

    layers = nn.ModuleList([Block(), Block(), Block()])
    model = Of(f, layers=layers, gaps=nn.Sequential(Block(), nn.ReLU(), Block(), Block()))
    checked(model, tmp_path, torch.randn(3, 4))


@slow
def test_derived_sizes(tmp_path):
    model = Of(lambda _, x: x[1:].reshape(-1, 2).sum(1))
    sizes = {0: 2 * Dim("n", min=2, max=6) + 1}
    torch.export.save(export(model, (torch.ones(7),), dynamic_shapes=(sizes,)), tmp_path / "n.pt2")
    net, x = loaded(opened(str(tmp_path / "n.pt2")), tmp_path), torch.randn(13)
    assert_close(torch.as_tensor(net.forward(net.weights, x)), model(x))
    for size in 3, 8, 15:
        with pytest.raises(RunError, match="assert"):
            net.forward(net.weights, torch.randn(size))


@slow
def test_what_tracing_relied_on_is_checked(tmp_path):
    model = Of(lambda _, x: x * 2 if x.numel() % 3 == 1 and x.numel() > 5 else x)
    net, _ = checked(model, tmp_path, torch.randn(7), torch.randn(10), sizes={0: Dim.AUTO})
    for size in 4, 8:
        with pytest.raises(RunError, match="the export relied on this"):
            net.forward(net.weights, torch.randn(size))


@slow
def test_checks_of_the_data_stay(tmp_path):
    def f(_, ids):
        torch._assert_async(ids.sum(), 'no "{ids}"')
        return F.one_hot(ids, 3)

    net, _ = checked(Of(f), tmp_path, torch.tensor([0, 2]))
    for ids, message in ([0, 3], "(?i)class values"), ([0, 0], 'no "{ids}"'):
        with pytest.raises(RunError, match=message):
            net.forward(net.weights, torch.tensor(ids))


@slow
def test_changed_buffers_come_back(tmp_path):
    model, x = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3)), torch.randn(5, 2)
    net = loaded(export(model, (x,)), tmp_path)
    result, changes = tree_map(torch.as_tensor, net.forward(net.weights, x))
    assert_close(result, model(x))
    assert_close(changes, {"1": dict(model[1].named_buffers())})


@pytest.mark.thinned(4)
@pytest.mark.parametrize("kept", [torch.ones(2, 3), torch.ones(3, dtype=torch.int64)])
def test_a_copy_into_a_buffer_takes_its_shape_and_dtype(kept, tmp_path):
    model, x = Of(lambda self, x: self.kept.copy_(x).sum() * x, kept=kept), torch.randn(3) * 5
    net = loaded(export(model, (x,)), tmp_path)
    ours = tree_map(torch.as_tensor, net.forward(net.weights, x))
    assert_close(ours, (model(x), {"kept": kept}))


@slow
def test_a_changed_buffer_may_not_overlap_another(tmp_path):
    def program(start):
        parts = {"a": whole[:4], "b": whole[start : start + 4]}
        model = Of(lambda self, x: self.a.add_(x) * self.b, **parts)
        torch.export.save(export(model, (torch.ones(4),)), tmp_path / "net.pt2")
        return opened(str(tmp_path / "net.pt2"))

    whole = torch.randn(8)
    assert set(imported(program(4), "w").tensors) == {"a", "b"}
    with pytest.raises(UsageError, match="'a' in place, which shares memory with 'b'"):
        imported(program(3), "w")


@slow
@pytest.mark.parametrize("axes", [(), (0,), ((0, -1),)])
def test_squeeze_relies_on_a_size_other_than_one(axes, tmp_path):
    model = Of(lambda _, x: x.squeeze(*axes) * 2)
    net, _ = checked(model, tmp_path, torch.randn(3, 1), torch.randn(2, 1), sizes={0: Dim.AUTO})
    with pytest.raises(RunError, match="the export relied on this"):
        net.forward(net.weights, torch.randn(1, 1))


@slow
def test_data_is_named_as_what_the_export_lost(tmp_path):
    with pytest.raises(UsageError, match=r"`\.data`; use `\.detach"):
        reopened(Around(lambda y: y.data.mul_(2)), torch.ones(3, 2), tmp_path, strict=True)


@slow
def test_tied_and_shared_weights(tmp_path):
    def f(self, ids):
        return self.head(self.again(self.block(self.block(self.table(ids)))))

    model = Of(f, table=nn.Embedding(9, 4), block=Block(), head=nn.Linear(4, 9, bias=False))
    model.head.weight, model.again = model.table.weight, model.block
    net, _ = checked(model, tmp_path, torch.tensor([1, 5, 1]))
    assert len(net.weights) == 2


def test_gradients_stay_stopped(tmp_path):
    def f(self, x):
        with torch.no_grad():
            frozen = self.a(x).sin()
        return frozen * self.a(x).detach() * self.a(x) * self.gain, frozen

    checked(Of(f, a=nn.Linear(2, 2), gain=torch.randn(2)), tmp_path, torch.randn(3, 2))


@slow
def test_what_is_frozen_stays_so(tmp_path):
    def f(self, x):
        return self.b(self.norm(self.a(x))) * self.b(x).detach_() * self.copy

    a, b, norm = nn.Linear(2, 2).requires_grad_(False), nn.Linear(2, 2), nn.BatchNorm1d(2)
    model = Of(f, a=a, b=b, norm=norm.requires_grad_(False).eval(), copy=b.bias.detach())
    checked(model, tmp_path, torch.randn(3, 2))


@slow
def test_slopes_at_corners(tmp_path):
    def f(self, x):
        y = self.w * x
        pairs = torch.stack([y, y], 1)
        hard = F.relu6(y), F.hardtanh(y), F.hardswish(y), F.hardsigmoid(y)
        return torch.stack([*hard, pairs.norm(dim=1), pairs.std(1), y + y.dist(y.detach())])

    w = nn.Parameter(torch.tensor([0.0, 1, -1, 3, -3, 6]))
    checked(Of(f, w=w), tmp_path, torch.ones(6))


@slow
def test_slopes_at_singular_points(tmp_path):
    def f(self, x):
        a, b = self.a * x, self.b * x
        spread = torch.std_mean(torch.stack([a, a]), 0)[0]
        return torch.stack([a**b, 0**b, a.atan2(b), a.fmod(b + 2), a.xlogy(b + 2), spread])

    a, b = nn.Parameter(torch.tensor([0.0, 0, 1])), nn.Parameter(torch.tensor([0.0, 2, 0]))
    checked(Of(f, a=a, b=b), tmp_path, torch.ones(3))
    ends = nn.Parameter(torch.tensor([-1.0, 1]))
    for arc in torch.asin, torch.acos:
        checked(Of(lambda self, x, f=arc: f(self.w) * x, w=ends), tmp_path, torch.ones(2))


@slow
@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_a_certain_mistake_has_a_slope(tmp_path, reduction):
    def f(self, x):
        return F.binary_cross_entropy(self.p, x, 1 + x, reduction=reduction)

    p = nn.Parameter(torch.tensor([0.0, 0, 1, 1, 0.3, 1e-20]))
    checked(Of(f, p=p), tmp_path, torch.tensor([0.0, 1, 0, 1, 0.5, 1]))


@slow
def test_a_soft_target_has_a_slope(tmp_path):
    model = Of(lambda self, x: F.binary_cross_entropy(x, self.t), t=nn.Parameter(torch.rand(4)))
    checked(model, tmp_path, torch.tensor([0.1, 0.4, 0.5, 0.99]))


class Around(nn.Module):
    def __init__(self, f):
        super().__init__()
        self.f, self.a, self.b = f, nn.Linear(2, 2), nn.Linear(2, 2)

    def forward(self, x):
        return self.b(self.f(self.a(x)))


def reopened(model, x, folder, strict, more=""):
    torch.export.save(export(model, (x,), strict=strict), folder / "net.pt2")
    net = loaded(opened(str(folder / "net.pt2")), folder, SLOPES + more)
    assert_close(torch.as_tensor(net.forward(net.weights, x)), model(x))
    return net


def through_a_view(y):
    with torch.no_grad():
        y[0].mul_(2)
    return y


def in_every_way(y):
    turned = y.t()
    with torch.no_grad():
        y.mul_(4).round_()
        turned[1] = y[0, 0]
        torch.sin(y * 2, out=y)
        y.split(1)[1].detach().add_(turned[:, 0])
    return y * turned.t()


def handed_on(y):
    with torch.no_grad():
        top = y.float().contiguous().abs().max()
    return y / top


def through_detach(y):
    y.detach()[0].mul_(2).add_(1)
    other = y.detach()
    with torch.no_grad():
        other.mul_(3)
    return y * other


def added_to(y):
    second, third = y.sin().detach(), y.detach() * 2
    with torch.no_grad():
        first, row = y.cos(), third[0]
    first += y
    second += y
    row += 1
    return first * second * third


class Direct(nn.Module):
    def forward(self, x):
        return x.sin()


class Indirect(Direct):
    """It has frames named `forward` that are no listed module's, but no Function."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(Direct(), nn.Tanh())

    def forward(self, x):
        return nn.Tanh()(self.layers[:1](super().forward(x)))


@pytest.mark.thinned(12)
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    "f", [through_a_view, in_every_way, handed_on, through_detach, added_to, Indirect()]
)
def test_the_gradient_is_what_autograd_saw(f, strict, tmp_path):
    model, x = Around(f), torch.randn(3, 2)
    assert_same_gradients(reopened(model, x, tmp_path, strict), model, model(x), [x])


@slow
def test_a_detached_tensor_that_gains_a_gradient_is_refused():
    def f(y):
        other = y.detach()
        other[0] = y[1] * 2
        return y * other

    with pytest.raises(UsageError, match="writes to a detached tensor"):
        imported(export(Around(f), (torch.ones(3, 2),)), "w")


class Rounded(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return (x * 4).round() / 4

    @staticmethod
    def backward(context, upstream):
        return -upstream


class Reversed(Rounded):
    @staticmethod
    def forward(context, x):
        return x


class Overwritten(Rounded):
    @staticmethod
    def forward(context, x):
        context.mark_dirty(x)
        x[0].mul_(3)
        return x


class Unwatched(Rounded):
    @staticmethod
    def forward(context, x):
        with torch.no_grad():
            return x.sin()


@pytest.mark.thinned(8)
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("kind", [Rounded, Reversed, Overwritten, Unwatched])
def test_a_gradient_that_the_export_lost_is_refused(kind, strict, tmp_path):
    alias = kind.apply
    model, x = Around(lambda y: alias(y)), torch.randn(3, 2)
    last = "def last(x) = grad(b => sum(forward((...weights, b = b), x)))(weights.b).bias"
    net = reopened(model, x, tmp_path, strict, last)
    if strict or kind is not Unwatched:  # Or all that follows is traced as without gradients.
        assert net.last(x).tolist() == [3, 3]
    with pytest.raises(RunError, match="the export lost this gradient"):
        net.slopes(x, (x,))


@slow
def test_experts_open_without_their_package(tmp_path):
    from tests.torch_bridge.architectures import ARCHITECTURES, Model, exported

    model, inputs = Model("mixtral"), ARCHITECTURES["mixtral"].inputs(3, 9)
    torch.export.save(exported("mixtral", model), tmp_path / "net.pt2")
    program = opened(str(tmp_path / "net.pt2"))
    assert "mountain_goat.grouped_mm_fallback" in str(program.graph)
    net = loaded(program, tmp_path)
    ours = torch.as_tensor(net.forward(net.weights, *inputs.values()))
    assert_close(ours, theirs := model(inputs), rtol=1e-4, atol=1e-4)
    assert_same_gradients(net, model, theirs, inputs.values())


@pytest.mark.parametrize(
    "names",
    [
        ['a"{print 1}\\', "two\nlines\r\t#", "größe", "let", "a (b, c"],
        pytest.param(["if", "none", "007", "-1", "\u2028\x00\x0c", "w", "🐐", "not"], marks=slow),
    ],
)
def test_names_stay_text(names, tmp_path):
    def f(self, x):
        for name in names:
            x = self.parts[name](x) * getattr(self.parts[name], name)
        return {names[0]: x, "in": x + 1}

    parts = nn.ModuleDict({x: type(x.replace("\0", ""), (Block,), {})() for x in names})
    for name in names:
        parts[name].register_parameter(name, nn.Parameter(torch.randn(4)))
    checked(Of(f, parts=parts), tmp_path, torch.randn(3, 4))


@slow
def test_inputs_and_classes_hide_nothing(tmp_path):
    pair = collections.namedtuple("pair", "low high")

    class Sum(nn.Module):
        def forward(self, x):
            return (x.sin() + 1).cos().sum(0)

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.sum = Sum()

        def forward(self, weights, let, sin, größe, count, flag):
            return pair(self.sum(weights * let).sin() + sin, größe["ä #"] * count if flag else None)

    inputs = *torch.randn(4, 3), 5, True
    given = *inputs[:3], {"ä #": inputs[3]}, *inputs[4:]
    sizes = None, None, None, {"ä #": None}, Dim.AUTO, None
    net = loaded(export(Model(), given, dynamic_shapes=sizes), tmp_path)
    ours = tree_map(torch.as_tensor, net.forward(net.weights, *inputs[:4], 7))
    assert_close(ours, Model()(*given[:4], 7, True)._asdict())


def test_all_that_is_lacking_is_listed():
    def f(self, x):
        x.add_(1)
        return self.first(x), self.second(x), torch.fft.fft(x).abs(), x.nonzero(), x[0].item()

    lacking = [Of(lambda _, x: torch.special.i0(x)) for _ in range(2)]
    with pytest.raises(UsageError) as error:
        imported(export(Of(f, first=lacking[0], second=lacking[1]), (torch.ones(3),)), "w")
    for part in "aten.i0, in 'first', 'second'", "complex64", "aten.nonzero", "'x' in place":
        assert part in str(error.value)
    assert "_local_scalar_dense" in str(error.value)


def test_long_lines_break_only_inside_brackets():
    names = [f"value_{i}" for i in range(12)]
    assert wrapped(f'let x = {" + ".join(names)} + w["a + (b"]', 1) == [
        "let x = (",
        " + ".join(names[:9]),
        f'+ {" + ".join(names[9:])} + w["a + (b"]',
        ")",
    ]


USES = """
import net
import optim
let x = normal(16, 32)
def loss(w) = mean(net.forward(w, x) ** 2)
var weights = net.weights
var state = optim.adamw_state(weights)
for i in range(30) { weights, state = optim.adamw(weights, grad(loss)(weights), state, 0.01) }
print loss(weights) / loss(net.weights)
print loss(narrow(net.weights, "q8_0")) / loss(net.weights)
"""


@slow
def test_it_is_trained_narrowed_and_built_like_any_program(tmp_path):
    def mgc(*arguments):
        subprocess.run(
            [sys.executable, "-m", "mountain_goat", *arguments], cwd=tmp_path, check=True
        )

    model, x = nn.Sequential(Block(32), Block(32)), torch.randn(4, 32)
    loaded(export(model, (x,), dynamic_shapes=({0: Dim("n")},)), tmp_path, more="")
    (tmp_path / "uses.mg").write_text("precision f32" + USES)
    mgc("build", "uses.mg", "-o", "uses")
    trained, narrowed = np.array(subprocess.check_output(tmp_path / "uses").split(), float)
    assert trained < 0.5 and 0 < abs(narrowed - 1) < 0.03

    entry = "precision f32\nimport net\ndef run(x: tensor[?, 32]) = net.forward(net.weights, x)"
    (tmp_path / "entry.mg").write_text(entry)
    mgc("lib", "entry.mg", "-o", "built")
    assert "mg_entry_run(" in (tmp_path / "built/entry.h").read_text()
