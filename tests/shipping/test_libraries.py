"""C and C++ programs that call two libraries at once. Their own asserts are the tests."""

import shutil
from pathlib import Path

import pytest

from mountain_goat.codegen.target import Target, host
from mountain_goat.shipping.targets import required_features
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


@needs("c++")
def test_names_that_are_macros():
    Path("m.mg").write_text(
        "def M_PI(EINVAL: tensor[CHAR_BIT, 2]) = EINVAL\n"
        "def f(x: tensor[2]) = (SIZE_MAX = x, SIZE_MIN = x, INT_MAX = x, st_mtime = x)"
    )
    succeed(mgc("lib", "m.mg", "-o", "."))
    Path("use.cpp").write_text("""
        #include <climits>
        #include <cmath>
        #include <sys/stat.h>
        #include "m.h"
        static_assert(M_PI > 3 && INT_MAX > EINVAL, "the macros are put back");
        #undef INT_MAX
        bool f(mg_m_f_result r) { return r.SIZE_MAX_ && r.SIZE_MIN && r.INT_MAX; }
    """)
    succeed(start("c++", *STRICT, "-fsyntax-only", "use.cpp"))


def test_a_forked_child_gets_threads_of_its_own():
    Path("m.mg").write_text("def f(x: tensor[300, 300]) = x @ x")
    succeed(mgc("lib", "m.mg", "-o", ".", "--threads", "3"))
    Path("use.c").write_text("""
        #define _GNU_SOURCE
        #include <assert.h>
        #include <glob.h>
        #include <sys/wait.h>
        #include <unistd.h>
        #include "m.h"
        static double x[90000] = {2}, y[90000];
        int main(void) {
            mg_m_context *context = mg_m_create();
            int status = 0;
            assert(mg_m_f(context, x, y, NULL, 0) == MG_OK);
            usleep(100000); /* The workers go to sleep. */
            pid_t child = fork();
            alarm(60);
            for (int i = 0; i < 3; i++, usleep(20000)) {
                y[0] = 0;
                assert(mg_m_f(context, x, y, NULL, 0) == MG_OK && y[0] == 4);
            }
            glob_t threads;
            assert(!glob("/proc/self/task/*", 0, NULL, &threads) && threads.gl_pathc == 3);
            mg_m_destroy(context);
            return child && (wait(&status) != child || status);
        }
    """)
    assert compile_and_run("cc", "c99", Path("use.c"), ".", "m.o") == b""


@pytest.mark.parametrize(("family", "feature"), [("x86_64", "egpr"), ("aarch64", "sve2")])
def test_the_newest_registers_are_checked_for(family, feature):
    target = Target.of(f"{family}-unknown-linux-gnu", "native", f"+{feature}")
    assert [each.name for each in required_features(target)] == [feature]
