"""What a module keeps, and what it takes to another process."""

import os
import pickle

import numpy as np
import pytest

import mountain_goat
from mountain_goat.api import defs
from mountain_goat.runtime import native, threads

SCALE = (
    "param lr = 2.0\nconst k = 1\nlet w = 1.0\ndef f(x) = x * lr * w * k\ndef draw() = uniform(2)"
)


@pytest.mark.parametrize("name", ["lr", "k", "w"])
def test_a_programs_values_cannot_be_assigned(name):
    module = mountain_goat.compile(SCALE)
    with pytest.raises(AttributeError, match=f"load.path, {name}="):
        setattr(module, name, 0.5)
    module.note = "the caller's own"
    assert module.note == "the caller's own"


def test_modules_defs_and_errors_pickle():
    def copy(thing):
        return pickle.loads(pickle.dumps(thing))

    module, twin = (mountain_goat.compile(SCALE, lr=3.0) for _ in range(2))
    assert copy(module.f)(2.0) == 6
    assert copy(module.f) is copy(module).f
    assert (copy(module.draw)() != copy(twin.draw)()).all()
    with pytest.raises(mountain_goat.UsageError) as caught:
        module.f(object())
    assert str(copy(caught.value)) == str(caught.value)


def test_versions_and_defs_share_one_arena_and_old_versions_go(monkeypatch):
    monkeypatch.setattr(defs, "_MOST_VERSIONS", 2)
    module = mountain_goat.compile("def f(x) = (x @ transpose(x)) @ x\ndef g(x) = f(x) + 1")
    for length in (20, 300, 21, 20):
        x = np.ones((length, 2))
        assert (module.f(x) == 2 * length).all()
        assert (module.g(x[:20]) == 41).all()
    assert len(module.f._forms) == 2
    assert len(native.idle_arenas[module.f._loaded.host]) == 1


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("0::/a/b", {"a/cpu.max": "50 100", "a/b/cpu.max": "max 100"}),
        ("0::/../elsewhere", {"cpu.max": "50 100"}),
        ("1:cpu,cpuacct:/a", {"cpu/a/cpu.cfs_quota_us": "50\n", "cpu/a/cpu.cfs_period_us": "100"}),
    ],
)
def test_the_quota_of_any_enclosing_group_counts(line, files, tmp_path, monkeypatch):
    for name, text in {"membership": line, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(threads, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(threads, "_GROUPS", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    assert threads.available.__wrapped__() == 1


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_module_draws_its_own_numbers_until_it_is_seeded():
    module = mountain_goat.compile("def draw() = uniform()\ndef restart() { seed(7) }")

    def draws():
        return np.array([module.draw(), (module.restart(), module.draw())[1]])

    draws()
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            os.write(writing, draws().tobytes())
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        assert (np.frombuffer(pipe.read()) == draws()).tolist() == [False, True]
    os.waitpid(child, 0)
