"""examples/gpt/train.mg: its arithmetic, its checkpoints and its errors."""

import re
import shutil
import signal
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import mountain_goat
from tests.gpt.gpt_reference import gpt_loss
from tests.gpt.gpt_running import EXAMPLES, MGC, error, output, run

TEXT = b"the goat climbs the cliff. " * 20
CONTEXT, BATCH = 8, 4
TINY = {"layers": 1, "heads": 2, "width": 16, "context": CONTEXT, "batch": BATCH, "dropout": 0.1}
SCHEDULE = {"steps": 60, "warmup": 5, "rate": 0.02, "validation_batches": 2}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "input.txt"
    path.write_bytes(TEXT)
    return path


def train(data, checkpoint, launcher=MGC, **changes):
    settings = TINY | SCHEDULE | changes
    return run("gpt/train.mg", launcher, data=data, checkpoint=checkpoint, **settings)


@pytest.fixture(scope="module")
def paused(data):
    path = data.with_name("paused.safetensors")
    output(train(data, path, until=23))
    return path


@pytest.fixture
def checkpoint(paused, tmp_path):
    return shutil.copy(paused, tmp_path / "gpt.safetensors")


def test_it_learns_and_reports_the_loss_on_the_last_tenth(data, checkpoint):
    reported = float(re.findall(rb"validation_loss=(\S+)", output(train(data, checkpoint)))[-1])
    weights = {name.removeprefix("weights."): x for name, x in load_file(checkpoint).items()}
    weights = {name: x for name, x in weights.items() if not name.startswith("optimiser.")}
    held_out = np.array(list(TEXT[-(len(TEXT) // 10) :]))
    starts = np.arange(2 * BATCH) * (len(held_out) - CONTEXT) // (2 * BATCH)
    expected = gpt_loss(weights, held_out[starts[:, None] + np.arange(CONTEXT + 1)])
    assert reported == pytest.approx(expected, rel=1e-4)
    assert reported < 1.5


def test_the_gradient_is_the_slope_of_the_reference(monkeypatch):
    monkeypatch.chdir(EXAMPLES / "gpt")
    module = mountain_goat.compile(
        "import model\n"
        "def weights() = model.new_weights(11, 5, 6, 2, 2) * 3\n"
        "def slope(w, tokens) = grad(model.loss)(w, tokens)\n"
    )
    random = np.random.default_rng(0)
    tree, tokens = module.weights(), random.integers(11, size=(3, 6))
    weights = dotted(tree)
    for name, slope in dotted(module.slope(tree, tokens)).items():
        nudge = random.normal(size=slope.shape) * 1e-6
        up, down = (gpt_loss(weights | {name: weights[name] + x}, tokens) for x in (nudge, -nudge))
        assert np.vdot(slope, nudge) == pytest.approx((up - down) / 2, rel=1e-5, abs=1e-14), name


def dotted(w):
    flat = {name: x for name, x in w.items() if name != "layers"}
    for index, layer in enumerate(w["layers"]):
        flat |= {f"layers.{index}.{name}": x for name, x in layer.items()}
    return flat


def test_a_resumed_run_is_bit_for_bit_an_unbroken_one(data, checkpoint):
    unbroken = checkpoint.with_name("unbroken.safetensors")
    output(train(data, unbroken))
    assert b"after step 23" in output(train(data, checkpoint))
    assert checkpoint.read_bytes() == unbroken.read_bytes()


@pytest.mark.parametrize(
    ("text", "message"),
    [(b"", "is empty"), (b"goat", "has 4 bytes, but a context of 8 needs 90"), (None, "input.txt")],
)
def test_a_text_that_is_too_short_or_missing(tmp_path, text, message):
    if text is not None:
        (tmp_path / "input.txt").write_bytes(text)
    assert message in error(train(tmp_path / "input.txt", tmp_path / "new.safetensors"))
    assert not (tmp_path / "new.safetensors").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weights.embed": np.zeros((256, 32), np.float32)}, r"weights\.embed.*256\D+32.*256\D+16"),
        ({"layers": np.array(3)}, "has 3 layers, not 1"),
    ],
)
def test_a_checkpoint_of_another_model(data, checkpoint, change, message):
    save_file(load_file(checkpoint) | change, checkpoint)
    before = checkpoint.read_bytes()
    assert re.search(message, error(train(data, checkpoint)))
    assert checkpoint.read_bytes() == before


def test_a_run_that_diverges_saves_nothing(data, checkpoint, paused):
    assert "try a lower rate" in error(train(data, checkpoint, rate=1e30))
    assert checkpoint.read_bytes() == paused.read_bytes()


def test_a_checkpoint_that_cannot_be_written_is_refused_before_training(data, tmp_path):
    done = train(data, tmp_path / "model.pt", report_every=1)
    assert "model.pt" in error(done)
    assert not done.stdout


def with_room_for(size, on_reaching_it):
    """An `mgc` whose files cannot grow beyond `size`, which stops a save part of the way."""
    return [
        sys.executable,
        "-Bc",
        "import resource, signal, sys\n"
        "from mountain_goat.cli.main import main\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        f"resource.setrlimit(resource.RLIMIT_FSIZE, ({size}, {size}))\n"
        f"signal.signal(signal.SIGXFSZ, signal.{on_reaching_it})\n"
        "sys.exit(main())",
    ]


def test_a_full_disk_leaves_the_last_checkpoint(data, checkpoint, paused):
    message = error(train(data, checkpoint, with_room_for(paused.stat().st_size // 2, "SIG_IGN")))
    assert str(checkpoint) in message
    assert checkpoint.read_bytes() == paused.read_bytes()
    assert list(checkpoint.parent.iterdir()) == [checkpoint]


def test_a_kill_in_mid_save_leaves_the_last_checkpoint(data, checkpoint, paused):
    output(train(data, checkpoint))  # Or the compile cache might be the first file to grow.
    shutil.copy(paused, checkpoint)
    killed = train(data, checkpoint, with_room_for(paused.stat().st_size // 2, "SIG_DFL"))
    assert killed.returncode == -signal.SIGXFSZ
    assert len(list(checkpoint.parent.iterdir())) > 1, "it was killed before it began to save"
    assert checkpoint.read_bytes() == paused.read_bytes()
    assert b"after step 23" in output(train(data, checkpoint))
