"""`mgc`: its statuses, flags, formats, commands and limits."""

import json
from pathlib import Path

import pytest

from mountain_goat.cli.main import execute

HEADER = "Unranked Memref base@ = 0x0 rank = {} offset = 0 sizes = {} strides = {} data = \n"
SETTABLE = 'const width = 1\nparam rate = 0.5\nparam steps = 1\nprint "{width} {rate} {steps}"'
REPORTS = "for i in range(3) { report(step = i, loss = 1 / (1 + i * i)) }"


def test_the_books_print_format(mgc):
    source = "let a = [[1, 1234567], [-0.00001, 0.5]]\nprint a\nprint reshape(a, 2, 1, 2)"
    assert mgc("run f.mg", source).out == (
        HEADER.format(2, [2, 2], [2, 1])
        + "[[1,   1.23457e+06], \n [-1e-05,   0.5]]\n"
        + HEADER.format(3, [2, 1, 2], [2, 2, 1])
        + "[[[1,    1.23457e+06]], \n [[-1e-05,    0.5]]]\n"
    )


def test_a_bad_suffix_is_found_before_the_work(mgc):
    source = 'param out = "w.npy"\nprint "working"\nsave(out, ones(2))'
    assert mgc("run f.mg", source).out == "working\n"
    refused = mgc("run f.mg out=w.doc", source)
    assert refused.out == ""
    assert refused.err.startswith("f.mg:3: error: cannot write 'w.doc': the suffix '.doc' is")
    unreached = 'param out = ""\nif out != "" { save(out, ones(2)) }\nprint "done"'
    assert mgc("run f.mg", unreached).out == "done\n"


def test_plain_lines(mgc):
    source = 'write "a"\nprint "b"\nprint int(123456789012)\nprint 1 < 2\nprint pi'
    assert mgc("run f.mg", source).out == "ab\n123456789012\ntrue\n3.14159\n"


def test_a_tree_prints_under_dotted_names(mgc):
    out = mgc("run f.mg", "print (a = (1.5, (b = 2.5)))").out
    assert out.index("a.0") < out.index("1.5") < out.index("a.1.b") < out.index("2.5")


def test_text_writes_its_bytes_unchanged(capfdbinary):
    Path("f.mg").write_text('write "{text([255, 0, 195])}"')
    assert execute(["run", "f.mg"]) == 0
    assert capfdbinary.readouterr().out == b"\xff\x00\xc3"


def test_a_compile_error_prints_nothing(mgc):
    status, out, err = mgc("run f.mg", "print 1.0\nprint x")
    assert (status, out) == (1, "")
    assert err.startswith("f.mg:2: error: ")


def test_a_run_time_error_follows_the_earlier_prints(mgc):
    status, out, err = mgc("run f.mg", 'param n = 0\nprint "before"\nprint 1 // n')
    assert (status, out) == (3, "before\n")
    assert err.startswith("f.mg:3: error: ")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run absent.mg", "absent.mg"),
        ("run .", "."),
        ("run", "file"),
        ("walk f.mg", "walk"),
        ("run f.mg --quick", "--quick"),
        ("run f.mg -O4", "-O"),
        ("run f.mg --threads 0", "--threads"),
        ("run f.mg steps", "name=value"),
        ("run f.mg step=2", "did you mean 'steps'?"),
        ("run f.mg steps=2.5", "steps"),
        ("run f.mg steps=99999999999999999999", "steps"),
        ("run f.mg width=wide", "width"),
        ("run f.mg --metrics m.txt", ".csv"),
        ("run f.mg --plot f.mg/p.png", "--plot"),
        ("emit magic f.mg", "magic"),
    ],
)
def test_a_usage_error(mgc, line, words):
    status, out, err = mgc(line, SETTABLE)
    assert (status, out) == (2, "")
    assert words in err


@pytest.mark.parametrize(
    "line",
    [
        "run f.mg width=2 rate=-1e-3 -O0",
        "run -O3 --threads 2 f.mg width=2 rate=-1e-3",
        "--threads 1 run f.mg width=2 -O1 rate=-1e-3",
    ],
)
def test_flags_go_anywhere(mgc, line):
    assert mgc(line, SETTABLE) == (0, "2 -0.001 1\n", "")


def test_a_name_that_two_modules_share_needs_its_module(mgc):
    Path("model.mg").write_text("param rate = 1.0")
    source = 'import model\nparam rate = 2.0\nprint "{model.rate} {rate}"'
    assert mgc("run f.mg model.rate=3", source).out == "3 2\n"
    status, _, err = mgc("run f.mg rate=3")
    assert status == 2
    assert "model.rate" in err


def test_precision(mgc):
    assert mgc("run f.mg --precision f32 --format json", "print 1 + pi * 1e-9").out == "1.0\n"


def test_unoptimised_sums_run_in_index_order(mgc):
    terms = [1e16, *[1.0] * 30, -1e16, 0.1]
    source = f"param one = 1.0\nlet x = [{terms}] * one\nprint (row_sum(x), x @ ones(33, 1))"
    assert json.loads(mgc("run -O0 --format json f.mg", source).out) == [[[0.1]], [[0.1]]]


@pytest.mark.parametrize(
    "source",
    [
        "let x = (1.0 +\r\n 1)\r\n\r\nprint x\r\n",
        "\ufeffprint 2.0",
        "\tlet\tx\t=\t2.0\n\t\nprint x\t",
        "# chèvre 山羊 🐐 \u2028 \f still a comment\nprint 2.0 # é",
    ],
)
def test_source_as_editors_save_it(mgc, source):
    assert mgc("run f.mg", source) == (0, "2\n", "")


def test_an_empty_program(mgc):
    assert mgc("run f.mg", "") == (0, "", "")


def test_a_sum_of_ten_thousand_terms(mgc):
    source = "param one = 1.0\nlet x = [[1]] * one\nprint " + " + ".join(["x"] * 10_000)
    assert mgc("run f.mg --format json", source).out == "[[10000.0]]\n"


def doubling(parameter):
    defs = (f"def f{n + 1}({parameter}) = f{n}(f{n}(x))\n" for n in range(60))
    return f"def f0({parameter}) = exp(x)\n{''.join(defs)}print f60([[1]])"


TOO_MUCH = {
    "brackets": "print " + "(" * 100_000 + "1" + ")" * 100_000,
    "square brackets": "print " + "[" * 100_000 + "1" + "]" * 100_000,
    "minus signs": "print " + "- " * 100_000 + "x",
    "powers": "print " + "x ** " * 100_000 + "x",
    "blocks": "if true {\n" * 10_000 + "}\n" * 10_000,
    "typed calls": doubling("x: tensor[1x1]"),
    "untyped calls": doubling("x"),
    "tree": "let t = (1.0, 2.0)\n" + "let t = (t, t)\n" * 60 + "print t",
    "string": 'let s = "ab"\n' + 'let s = "{s}" + s\n' * 60 + "print s",
    "gradients": "def f(x) = exp(x)\n" + "def f(x) = grad(f)(x) * x\n" * 40 + "print f(1.0)",
    "comprehension": "print (i for i in range(1000000000000))",
    "elements": "print zeros(10000000000, 10000000000)",
    "digits": "print int(" + "9" * 5000 + ")",
    "constant power": "print int(9 ** 9 ** 9)",
    "rank": "print zeros(" + "1, " * 100 + "1)",
    "binary": bytes(range(256)),
}


@pytest.mark.parametrize("name", TOO_MUCH)
def test_past_a_limit_is_a_short_compile_error(mgc, name):
    status, _, err = mgc("run f.mg", TOO_MUCH[name])
    assert status == 1
    assert err.startswith("f.mg:")
    assert len(err) < 2000


def test_a_product_too_large_for_memory(mgc):
    status, _, err = mgc("run f.mg", "let a = uniform(1000000, 1000000)\nprint a @ a")
    assert status in (1, 3)
    assert "memory" in err


def test_a_loops_history_too_large_for_memory(mgc):
    loop = f"var y = 1.0\nfor i in range({2**63 - 1}) {{ y *= x }}\nreturn y"
    status, _, err = mgc("run f.mg", f"def power(x) {{\n{loop}\n}}\nprint grad(power)(3.0)")
    assert status == 3
    assert err.startswith("f.mg:3: error: out of memory")


def test_check_lists_signatures_and_runs_nothing(mgc):
    source = 'def f(x: tensor[n, 2]) = transpose(x)\ndef g(x, k = 2) = x\nprint "ran"'
    listed = "def f(x: tensor[n, 2]) -> tensor[2, n]\ndef g(x, k = 2)\n"
    assert mgc("check f.mg", source) == (0, listed, "")
    assert mgc("check f.mg", "print x").status == 1


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("mlir", "mg.matmul"),
        ("emit optimised", "mg.matmul"),
        ("emit schedule", "product"),
        ("emit llvm", "define"),
        ("emit asm", "ret"),
        ("explain", "f.mg:2  print relu(a @ a)"),
        ("explain", "memory"),
        ("explain --time", " ms"),
    ],
)
def test_looking_inside(mgc, command, words):
    status, out, _ = mgc(f"{command} f.mg", "let a = uniform(8, 8)\nprint relu(a @ a)")
    assert status == 0
    assert words in out
    assert "Memref" not in out


def test_metrics(mgc):
    assert mgc("run f.mg --metrics m.csv", REPORTS).status == 0
    assert Path("m.csv").read_text().split() == ["step,loss", "0,1.0", "1,0.5", "2,0.2"]
    out = mgc("run f.mg --metrics m.jsonl --format json").out
    assert Path("m.jsonl").read_text() == out


@pytest.mark.parametrize("name", ["m.csv", "m.jsonl"])
def test_a_resumed_run_keeps_its_earlier_metrics(mgc, name):
    source = """var step = 0
report(loss = -0.5)
if exists("at.npy") { step = load("at.npy") }
if step == 0 { report(step = step) } else { report(step = step, note = "-x") }
save("at.npy", step + 1)
step = load("at.npy")"""

    def lines():
        assert mgc(f"run f.mg --metrics {name}", source).status == 0
        return Path(name).read_text().splitlines()

    first, _, third = lines(), lines(), lines()
    if name == "m.csv":
        assert third == ["loss,step,note", "-0.5,,", ",0,", "-0.5,,", ",1,'-x", "-0.5,,", ",2,'-x"]
    else:
        assert third[:2] == first and len(third) == 6
    Path("at.npy").unlink()
    assert lines() == first


def test_metrics_and_plot_survive_a_failed_run(mgc):
    source = REPORTS + '\nassert uniform() > 2, "no"'
    assert mgc("run f.mg --metrics m.csv --plot p.png", source).status == 3
    assert len(Path("m.csv").read_text().split()) == 4
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")
