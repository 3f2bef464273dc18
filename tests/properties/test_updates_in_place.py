"""Assignments that would go wrong if memory were overwritten while something still reads it."""

import pytest

from tests.properties.agreement import check

PROGRAM = """{precision}
{keyword} n = {n}
{keyword} depth = {depth}
param trips = 3
let a = tensor(random_int(3, n, depth) - 1)
let b = tensor(random_int(3, depth, n) - 1)
var x = tensor(random_int(7, n, n) - 3)
var y = tensor(random_int(7, n, n) - 3)
var k = random_int(n, n)
var mask = x > 0
var at = 0
for i in range(trips) {{
  {body}
}}
print x
print y
print k
print tensor(mask)
"""
BODIES = [
    "x = x - transpose(x) * 2",
    "x = x[::-1] + x[:, ::-1]",
    "x = x + x[0] - x[:, -1:]",
    "x = x - x[0, 0]",
    "x = (x - sum(x, axis = 0, keep = true)) % 5",
    "x = x - max(x, axis = 1, keep = true) + y; y = y + min(x, axis = 1)",
    "x = cumsum(x, axis = 1) % 5; y = sort(y, axis = 0) - y",
    "x = (x @ x) % 5; y = (x @ y + y) % 5",
    "x = x * 2 + (a + i) @ b",
    "x += (a + i) @ b; y = y - x",
    "let t = (a + i) @ b; let u = x; x = y + t; y = u - t",
    "x = transpose(x) + (a + i) @ b",
    "x[i] = (x[i] @ x) % 5; y[:, i] = (y @ y[:, i]) % 5",
    "x[i] = x[i] - (a[i] + i) @ b",
    "x[i] = x[:, i] + 1; y[:, i] = y[i]",
    "let t = x[0]; x[0] = x[i + 1]; x[i + 1] = t",
    "let t = x; x[i] = y[0]; y = y + t",
    "let t = x * 2; x[i] = y[0] + 1; y = t - x",
    "x[1:] = x[:-1] + 1; y[:, :-1] = y[:, 1:] * 2",
    "x[:, 1:] += x[:, :-1]; y[::-1] -= y",
    "x = concat((x[1:], x[:1] + 1), axis = 0); y = concat((y[:, -1:], y[:, :-1]), axis = 1)",
    "x = reshape(transpose(x), n * n)[::-1][:, none][:n] + x",
    "x = x[k] + 1; y = y[:, k] - y; k = k[k]",
    "x[k] = x; y[k, k] = y[0]",
    "x[k] += x; y[:, k] += 1",
    "k[k] = k[::-1]",
    "k[k[0] % 2 : k[0] % 2 + n - 1] = (k[1:] + 1) % n",
    "let t = x[k[0]]; k[0] = (k[0] + 1) % n; y[k[0]] = t",
    "let t = x[k[i]]; k = (k + 1) % n; y = y + t",
    "let t = x[at]; at = (at + 2) % n; x[at] = t + 1",
    "k = argsort(x[i] + k, axis = 0); x = x[k]",
    "mask = mask != transpose(mask)[::-1]; x = where(mask, y, x)",
    "let t = mask; mask[i] = x[i] < 0; x = where(t, x + 1, -x)",
    "let t = x; if i % 2 == 0 {; x = y; y = t; } else {; x[0] = y[1]; }; y = y - t",
    "let t = x; for j in range(i) {; x[j] = x[j + 1] + t[0]; }; y = y + t",
]


@pytest.mark.thinned(14)
@pytest.mark.parametrize(
    ("precision", "keyword", "n", "depth", "narrow"),
    [
        ("", "const", 9, 1030, "sse"),
        ("precision f32", "const", 130, 400, "avx2"),
        ("", "param", 130, 1030, "avx2"),
    ],
)
@pytest.mark.parametrize("body", BODIES)
def test_old_values_are_read_first(body, precision, keyword, n, depth, narrow):
    lines, indent = [], 0
    for statement in body.split("; "):
        indent -= statement.startswith("}")
        lines.append("  " * indent + statement)
        indent += statement.endswith("{")
    sizes = {"keyword": keyword, "n": n, "depth": depth}
    check(PROGRAM.format(precision=precision, body="\n  ".join(lines), **sizes), narrow)
