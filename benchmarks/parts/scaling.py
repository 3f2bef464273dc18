"""Whether compile time and memory grow in proportion to a program's size."""

from measuring import Bench
from tables import Result, duration, megabytes

START = "param p = 0.5\nlet x0 = uniform(8, 8) * p\n"


def _distinct_lines(count: int) -> str:
    """No two lines are alike, so nothing can be rolled into a loop."""
    lines = (f"let x{i + 1} = tanh(x{i} @ x{i // 2}) + x{i}\n" for i in range(count))
    return f"{START}{''.join(lines)}print sum(x{count}) > 0\n"


def _literal(rows: int) -> str:
    row = "[" + ", ".join(f"{i}.5" for i in range(100)) + "]"
    return f"{START}print sum([{', '.join([row] * rows)}] * p)\n"


def _layers(count: int) -> str:
    return f"""{START}
        def loss(ws) {{
          var x = x0
          for w in ws {{ x = x + tanh(x @ w) }}
          return sum(x)
        }}
        print sum(stack(grad(loss)((normal(8, 8) * 0.01 for i in range({count}))))) > 0
        """


PROGRAMS = {
    "lines": (_distinct_lines, 2_000),
    "terms in one sum": (lambda n: f"{START}print sum({' + '.join(['x0'] * n)})\n", 10_000),
    "rows of a literal": (_literal, 300),
    "layers under grad": (_layers, 200),
}


def scaling(bench: Bench) -> Result:
    header = ["Program", "Cold", "Ten times the size", "Peak memory", "Ten times the size"]
    result = Result("programs of ten times the usual size", header)
    for name, (write, size) in PROGRAMS.items():
        runs = []
        for count in (size, 10 * size):
            (bench.folder / "sized.mg").write_text(write(count))
            runs.append(bench.run(bench.mgc("sized.mg"), cold=True))
        times, peaks = ([run.seconds for run in runs], [run.peak for run in runs])
        result.rows.append([f"{size:,} {name}", *map(duration, times), *map(megabytes, peaks)])
        result.at_most(f"Time for ten times the {name}", times[1] / times[0], 10)
    return result
