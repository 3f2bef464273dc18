"""Printing, writing, reporting, failed checks and comparing strings."""

import json

from tests.hosts.expecting import failure, printed

CHECK = 'assert n < 3, "too many: {n} %s */ {name}"'
OUTPUT = f"""param n = 2
param name = "é"
let x = tensor(arange(n)) + 0.5
print x
write "{{x:.2f}} {{n:+04d}}|"
report(n = n, mean = sum(x) / n, many = n > 1, name = name)
{CHECK}"""
COMPARING = """param name = "é"
let e = bytes("é")
print (name == "é", name != "é", "{text(e)}" == name, "{text(e[0:1])}{text(e[1:2])}" == name)"""


def test_prints_in_the_books_format(host):
    expected = (
        "Unranked Memref base@ = 0x0 rank = 1 offset = 0 sizes = [2] strides = [1] data = \n"
        "[0.5,  1.5]\n[0.50, 1.50] +002|n=2  mean=1  many=true  name=é\n"
    )
    assert host(OUTPUT) == (0, expected.encode(), "")


def test_prints_as_json(host):
    expected = (
        b'[0.5, 1.5]\n"[0.50, 1.50] +002|"\n'
        b'{"n": 2, "mean": 1.0, "many": true, "name": "\\u00e9"}\n'
    )
    assert host(OUTPUT, "--format", "json") == (0, expected, "")


def test_a_failed_check_follows_the_output_so_far(host):
    status, output, errors = host(OUTPUT, "n=3", "name=%n\n")
    assert (status, errors) == (3, failure(OUTPUT, CHECK, "too many: 3 %s */ %n\n"))
    assert output.endswith(b"+003|n=3  mean=1.5  many=true  name=%n\n\n")


def test_compares_strings(host):
    assert printed(host, COMPARING)[:3] == [True, False, True]
    for other in ("", "e", "É", "é ", "e\u0301"):
        assert printed(host, COMPARING, f"name={other}") == [False, True, False, False]


def test_strings_with_the_same_bytes_are_equal(host):
    assert printed(host, COMPARING)[3] is True


def test_json_keeps_a_character_whole_that_is_written_in_pieces(host):
    program = """let e = bytes("é🐐")
print (a = "{text(e[0:1])}{text(e[1:2])}\\n")
for i in range(6) { write text(e[i:i + 1]) }
print text(e[0:1])
write text(e[0:1])
print 1
write text(e[2:4])"""
    status, output, _ = host(program, "--format", "json")
    whole = [{"a": "é\n"}, "", "é", "", "", "", "🐐"]
    broken = ["\udcc3", "", "\udcc3", 1, "", "\udcf0\udc9f"]
    assert (status, [json.loads(line) for line in output.splitlines()]) == (0, whole + broken)
