"""What `name=value` means."""

from math import inf, nan

import pytest

from tests.hosts.expecting import printed

PROGRAM = """param count = 3
param twice = 2 * count
param rate = 0.5
param loud = false
param name = "a"
print (count = count, twice = twice, rate = rate, loud = loud, name = name)"""
DEFAULTS = {"count": 3, "twice": 6, "rate": 0.5, "loud": False, "name": "a"}
NOT_NUMBERS = ["", " ", ".e1", "1e", "0x10", "1,5", "+ 1", "1 1", "_1", "1_", "1__0", "1_.0"]
NOT_NUMBERS += ["1.2.3", "1..5", "nan(1)", "²", "true"]
POINT_HELP = "\nhelp: a setting takes reals when its default is written with a point"

MEANINGS = {
    "twice": {
        **{"+7": 7, "-0": 0, "0_4": 4, " 7\n": 7, "0" * 2000 + "7": 7},
        **dict.fromkeys(["1e3", "1.e3", ".1e4", "1.0e+3", "1e003", " 1e3 ", "1_0e0_2"], 1000),
        **{"0e999": 0, "9007199254740993": 2**53 + 1, "9223372036854775807": 2**63 - 1},
        **{"-9223372036854775808": -(2**63), "-9.223372036854775808e18": -(2**63)},
        **{"\u0663": 3, "\uff11_\uff12e\uff11": 120, "\xa07\u2003": 7},
    },
    "rate": {
        **{"2": 2.0, "2.": 2.0, "-.25": -0.25, "-0": -0.0, "1E-2": 0.01, " 1_0.2_5 ": 10.25},
        **{"-inf": -inf, "Infinity": inf, "1e999": inf, "-NaN": nan, "5e-324": 5e-324},
        **{"0.5" + "0" * 2000: 0.5, "\u0663.\u0665\u3000": 3.5},
    },
    "loud": {"true": True, "TRUE": True, "False": False},
    "name": {text: text for text in ["", "x", " a=b ", "%n\n", "1e3", "é🐐", "\udcff"]},
}
REFUSALS = [
    ("count", "a whole number", "", [*NOT_NUMBERS, "1E3", "10e-1", "1.25e1", "1e999", "inf"]),
    ("count", "a whole number", "", ["9223372036854775808", "9.223372036854775808e18"]),
    ("count", "a whole number", POINT_HELP, ["1.5", "-2.", ".5"]),
    ("rate", "a number", "", NOT_NUMBERS),
    ("loud", "true or false", "", ["", "1", "yes", " true", "it's"]),
]


@pytest.mark.parametrize("name", MEANINGS)
def test_a_spelling_has_its_value(host, name):
    for spelling, value in MEANINGS[name].items():
        found = printed(host, PROGRAM, f"{name}={spelling}")
        # As text, which tells 0.0 from -0.0 and 1 from 1.0, and makes a NaN equal to itself.
        assert repr(found) == repr(DEFAULTS | {name: value}), spelling


@pytest.mark.parametrize(("name", "wanted", "help", "spellings"), REFUSALS)
def test_a_spelling_is_refused(host, name, wanted, help, spellings):
    for spelling in spellings:
        message = f"mgc: error: program.{name} must be {wanted}, not {spelling!r}{help}\n"
        assert host(PROGRAM, f"{name}={spelling}") == (2, b"", message)


def test_several_settings_are_taken_together(host):
    found = printed(host, PROGRAM, "count=2", "name=x", "loud=TRUE", "--threads=2")
    assert found == {"count": 2, "twice": 4, "rate": 0.5, "loud": True, "name": "x"}
    found = printed(host, PROGRAM, "--", "program.count=0_4", "twice=1e3", "rate=-inf", "name=")
    assert found == {"count": 4, "twice": 1000, "rate": -inf, "loud": False, "name": ""}


def test_the_last_value_counts_and_a_full_name_before_a_short_one(host):
    for words in (
        ["count=1", "count=2"],
        ["count=x", "count=2"],
        ["program.count=2", "count=1"],
        ["count=x", "program.count=2"],
    ):
        assert printed(host, PROGRAM, *words)["count"] == 2, words


def test_an_unknown_name_is_refused(host):
    for name, help in [
        ("cuont", "did you mean 'count'?"),
        ("amount", "it has count, twice, rate, loud, name"),
        ("zzz", "it has count, twice, rate, loud, name"),
    ]:
        message = f"mgc: error: the program has no const or param '{name}'\nhelp: {help}\n"
        assert host(PROGRAM, f"{name}=1") == (2, b"", message)


def test_malformed_arguments_are_refused(host):
    for words in (["--threads", "0"], ["--format"], ["--what"], ["count"]):
        assert host(PROGRAM, *words).status == 2, words
