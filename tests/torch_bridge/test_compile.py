"""The back end for `torch.compile`, against eager PyTorch."""

import copy
import subprocess
import sys
import warnings

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

from mountain_goat import RunError
from mountain_goat.api.loaded import Loaded
from mountain_goat.torch import backend, stretches
from mountain_goat.torch.table import ROWS

pytestmark = pytest.mark.filterwarnings("error:Mountain Goat")
slow = pytest.mark.thinned


@pytest.fixture(autouse=True)
def afresh():
    torch.compiler.reset()
    torch.manual_seed(0)
    backend._named.clear()


def compiled(f, **settings):
    return torch.compile(f, backend="mountain_goat", **settings)


def outcome(f, *arguments):
    """Its results, the gradients of a sum of them, and what became of its arguments."""
    arguments = copy.deepcopy(arguments)
    results = tree_leaves(f(*arguments))
    leaves = [x for x in arguments if torch.is_tensor(x) and x.requires_grad]
    leaves += f.parameters() if isinstance(f, nn.Module) else ()
    total = sum(x.float().sin().sum() for x in results if torch.is_tensor(x))
    slopes = torch.autograd.grad(total, leaves) if total.requires_grad else ()
    return results, slopes, arguments


def assert_alike(f, *calls, tolerance=1e-4, **settings):
    ours = compiled(copy.deepcopy(f), **settings)
    for arguments in calls:
        pair = outcome(ours, *arguments), outcome(f, *arguments)
        assert_close(*pair, rtol=tolerance, atol=tolerance)


def real(*shape, **named):
    return torch.randn(shape, requires_grad=True, **named)


def small():
    return nn.Sequential(nn.Linear(4, 6), nn.LayerNorm(6), nn.GELU(), nn.Linear(6, 3))


def said(f, *calls, **settings):
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        assert_alike(f, *calls, **settings)
    return [str(x.message) for x in heard if "Mountain Goat" in str(x.message)]


def test_training_keeps_buffers_and_compiles_no_more(monkeypatch):
    theirs = nn.Sequential(nn.Linear(4, 3, bias=False), nn.BatchNorm1d(3))
    ours = compiled(copy.deepcopy(theirs), dynamic=True)
    optimisers = [torch.optim.SGD(x.parameters(), 0.1) for x in (ours, theirs)]
    for batch in 5, 9, 2, 70:
        x = torch.randn(batch, 4)
        for model, optimiser in zip((ours, theirs), optimisers):
            optimiser.zero_grad()
            model(x).sin().mean().backward()
            optimiser.step()
            getattr(model, "1").running_mean.add_(batch)
        assert_close(ours._orig_mod.state_dict(), theirs.state_dict())
        monkeypatch.setattr(stretches.Stretch, "__init__", None)
        monkeypatch.setattr(Loaded, "compile", None)


@slow
def test_a_buffer_that_is_replaced_is_no_constant():
    model = nn.BatchNorm1d(3).eval()
    ours, x = compiled(model), torch.randn(2, 3)
    for _ in range(2):
        model.running_var = torch.rand(3)
        with torch.no_grad():
            assert_close(ours(x), model(x))


@slow
def test_numbers_as_arguments():
    def f(x, count, gain):
        return x[:count].sum(0) * gain + count, x.shape[0] * 2

    numbers = (2, 0.5), (3, 1.5), (4, -2.25), (9, 0.1), (-2, 3.0), (1, 7.0)
    assert_alike(f, *((real(5, 3), *x) for x in numbers))


@slow
def test_sizes_vary_from_none_up():
    assert_alike(small(), *((real(b, t, 4),) for b, t in [(2, 3), (5, 7), (1, 7), (3, 2), (0, 2)]))


@slow
def test_dropout():
    f, x = compiled(lambda x: functional.dropout(x, 0.25)), torch.ones(20_000, requires_grad=True)
    torch.manual_seed(1)
    first, second = f(x), f(x)
    assert_close(first.unique(), torch.tensor([0, 1 / 0.75]))
    assert (first == 0).float().mean() == pytest.approx(0.25, abs=0.015)
    assert (first != second).float().mean() == pytest.approx(2 * 0.25 * 0.75, abs=0.015)
    assert_close(torch.autograd.grad(first.sum(), x)[0], first)
    torch.manual_seed(1)
    assert torch.equal(f(x), first)


@slow
@pytest.mark.parametrize("how", ["attention", "checkpoint"])
def test_the_backward_pass_has_the_same_draws(how):
    def f(x):  # Linear in x.
        if how == "checkpoint":
            return checkpoint(lambda x: functional.dropout(x) * 2, x, use_reentrant=False)
        keys = torch.ones_like(x)
        return functional.scaled_dot_product_attention(keys, keys, x, dropout_p=0.5)

    total = compiled(f)(x := real(2, 2, 8, 4)).sum()
    assert_close((torch.autograd.grad(total, x)[0] * x).sum(), total, rtol=1e-4, atol=1e-4)


@slow
def test_autocast():
    with torch.autocast("cpu", torch.bfloat16):
        assert_alike(small(), (real(5, 4),), tolerance=0.05)


@slow
@pytest.mark.parametrize(
    "dtype, tolerance", [(torch.bfloat16, 0.05), (torch.float16, 0.006), (torch.float64, 1e-12)]
)
def test_dtypes(dtype, tolerance):
    assert_alike(small().to(dtype), (real(5, 4, dtype=dtype),), tolerance=tolerance)


def breaking(x):
    y = x.sin()
    return y * 2 if y.sum().item() > 0 else y.cos()


def changing(x, y):
    y[1].add_(x.detach()[0])
    return x * y


def aliasing(x, y):
    doubled = x * 2
    return doubled, doubled[1:].t(), doubled.clone(), y.view(-1), y.clone(), y + 0


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x.round()

    @staticmethod
    def backward(context, upstream):
        return -upstream * context.saved_tensors[0]


@slow
@pytest.mark.parametrize(
    "f",
    [
        lambda x, y: breaking(x) + y,
        changing,
        aliasing,
        lambda x, y: Reversed.apply(x * 3) * y,
        lambda x, y: checkpoint(lambda x: (x @ y.t()).tanh(), x, use_reentrant=False),
        lambda x, y: (x.t() * 2).contiguous().view(-1) + (y.t() + 1).t().reshape(-1),
    ],
)
def test_python_round_the_operations(f):
    assert_alike(f, (real(3, 4), torch.randn(3, 4)))


@slow
def test_results_share_memory_as_they_would():
    def sharing(f):
        y = torch.randn(3, 4)
        memories = [x.untyped_storage().data_ptr() for x in (y, *f(y, y))]
        return [memories.index(x) for x in memories]

    assert sharing(compiled(aliasing)) == sharing(aliasing)


@pytest.mark.thinned(4)
@pytest.mark.parametrize("f", [lambda x: x.t() * 2, lambda x: x.roll(1)])
def test_a_result_may_be_changed_in_place(f):
    ours, x = compiled(f), real(3, 4)
    assert_close(outcome(lambda x: ours(x).relu_(), x), outcome(lambda x: f(x).relu_(), x))


@slow
@pytest.mark.parametrize("part", [slice(None), slice(None, None, 2)])
@pytest.mark.parametrize("is_trained", [False, True])
def test_a_view_of_a_changed_slice(part, is_trained):
    def f(x, gain):
        same = x + gain
        x.add_(gain)
        x[0] = 1
        return x[len(x) - 1], same[1]

    def of_a_slice(f):
        return lambda whole, gain: f((whole * 1)[2:, part], gain)

    given = torch.randn(6, 8), torch.randn((), requires_grad=is_trained)
    ours = of_a_slice(compiled(f, dynamic=True))
    assert_close(outcome(ours, *given), outcome(of_a_slice(f), *given))


@slow
def test_as_strided_counts_the_gaps():
    def f(x):
        return torch.empty_strided((3, 4), (8, 2)).copy_(x).as_strided((3, 2), (8, 4)) + 1

    (message,) = said(f, (torch.randn(3, 4),))
    assert "gaps in memory" in message


@slow
def test_inputs_in_any_layout():
    def f(x):
        return (x * 2).sum(0)

    base = torch.randn(6, 8)
    for x in base.t(), base[::2, 1:], base[:1].expand(3, 8):
        assert_close(compiled(f, dynamic=False)(x), f(x))


@slow
def test_channels_last_weights_are_read_where_they_lie(monkeypatch):
    model = nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)
    x = torch.randn(2, 3, 5, 5).to(memory_format=torch.channels_last)
    assert_alike(model, (x.requires_grad_(),))
    arrays, lent = [], stretches.lent
    monkeypatch.setattr(stretches, "lent", lambda x: arrays.append(lent(x)) or arrays[-1])
    assert compiled(model)(x).stride() == model(x).stride()
    assert model.weight.data_ptr() in [x.ctypes.data for x in arrays if x.flags.c_contiguous]


def test_what_we_lack_gets_one_warning():
    def f(x):
        return torch.special.i0(x.sin()).cos()

    (message,) = said(f, (real(3),), (real(4),))
    assert "lacks aten.i0" in message


@slow
def test_a_dtype_that_we_lack():
    (message,) = said(lambda x: (torch.complex(x, x.sin()).exp() * 2).abs() + 1, (real(3),))
    assert message.count("complex64") == 1


@slow
def test_a_size_that_depends_on_the_data():
    def f(x):
        return x[x > 0].sin().sum() + x.cos()

    (message,) = said(f, (real(9),), (real(9),), fullgraph=True)
    assert "depends on the data" in message


@slow
def test_what_the_compiler_refuses():
    (message,) = said(lambda x: x.sin() * 2, (real(*[1] * 16, 2),))
    assert "cannot compile" in message and "1, 1, 2)" in message


@slow
def test_attention_whose_backward_pass_is_left_to_pytorch(monkeypatch):
    monkeypatch.delitem(ROWS, "mountain_goat.attention_backward")
    heads = tuple(real(2, 2, 5, 4) for _ in range(3))
    (message,) = said(lambda *x: functional.scaled_dot_product_attention(*x, is_causal=True), heads)
    assert "attention_backward" in message


@slow
def test_the_totals_of_attention():
    def f(x):
        return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(x, x, x)

    (message,) = said(f, (torch.randn(2, 2, 5, 4),))
    assert "this result" in message


@slow
def test_an_index_out_of_range():
    def pick(table, ids):
        return functional.embedding(ids, table) * 2

    with pytest.raises(RunError, match=r"(?s)index 7 is out of range.*embedding\(ids, table\)"):
        compiled(pick)(torch.ones(5, 2), torch.tensor([1, 7]))


@pytest.mark.parametrize("setting", [{"mode": "max-autotune"}, {"options": {"a": 1}}])
def test_settings_are_refused(setting):
    with pytest.raises(Exception, match=f"takes no {next(iter(setting))}"):
        compiled(lambda x: x + 1, **setting)(torch.ones(2))


@slow
def test_it_needs_no_import():
    script = (
        "import torch\n"
        "print(torch.compile(lambda x: x * 2, backend='mountain_goat')(torch.ones(2)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script]) == b"tensor([2., 2.])\n"
