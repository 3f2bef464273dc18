"""C and C++ programs that call two libraries at once. Their own asserts are the tests."""

import shutil
from pathlib import Path

import pytest

from mountain_goat.codegen.target import host
from tests.shipping.shipped import EXAMPLES, HERE, STRICT, mgc, needs, start, succeed

VALGRIND = ("valgrind", "--quiet", "--error-exitcode=9", "--leak-check=full", "--fair-sched=yes")
# Valgrind has no AVX-512.
PORTABLE = ("--cpu", "x86-64-v3") if host().has("avx2") else ()


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    folder = tmp_path_factory.mktemp("libraries")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CC", " ".join(["cc", *STRICT]))
        first = mgc("lib", HERE / "first.mg", "-o", folder, *PORTABLE)
        assert (first.status, first.errors.endswith(": untyped\n")) == (0, True), first.errors
        succeed(mgc("lib", HERE / "second.mg", "-o", folder, *PORTABLE))
    return folder


def compile_and_run(compiler, standard, source, folder, *linking):
    flags = (f"-std={standard}", "-pedantic", *STRICT, f"-I{folder}", "-pthread")
    succeed(start(compiler, *flags, source, *linking, "-lm", "-o", "caller"))
    output = succeed(start("./caller"))
    if shutil.which("valgrind") and source.parent == HERE:
        succeed(start(*VALGRIND, "./caller"))
    return output


def test_from_c_with_objects(libraries):
    compile_and_run("cc", "c99", HERE / "caller.c", libraries, *libraries.glob("*.o"))


@needs("c++")
def test_from_cplusplus_with_shared_libraries(libraries):
    linking = (f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lfirst", "-lsecond")
    compile_and_run("c++", "c++11", HERE / "caller.cpp", libraries, *linking)


@needs("nm")
def test_exports_only_its_own_names_and_never_exits(libraries):
    lines = succeed(start("nm", "-D", libraries / "libfirst.so")).decode().splitlines()
    symbols = [line.partition("@")[0].split()[-2:] for line in lines]
    assert all(name.startswith("mg_first_") for kind, name in symbols if kind not in "Uw")
    assert not {name for _, name in symbols} & {"abort", "exit", "_exit"}


def test_the_example_trains():
    succeed(mgc("lib", EXAMPLES / "c" / "network.mg", "-o", "build"))
    output = compile_and_run("cc", "c99", EXAMPLES / "c" / "train.c", "build", "build/network.o")
    assert output.endswith(b"sin(1) is about 0.8\n")


def test_a_program_with_nothing_to_export_is_refused():
    Path("empty.mg").write_text("def f(x) = x")
    assert "no def whose parameters all have types" in mgc("lib", "empty.mg").errors
