"""Single operations. Each contestant checks its results against NumPy in f64, then times itself."""

from measuring import OURS, Bench, script
from tables import Result, duration


def products(bench: Bench) -> Result:
    field = bench.field("NumPy")
    lines = _lines(bench, "products", field[-1])
    header = ["Product (m x k x n)", *(f"{who}, GFLOP/s" for who in field)]
    result = Result("matrix products", header + ["Ratio"] * ("NumPy" in field))
    ratios = {}
    for name, line in lines.items():
        seconds = line["seconds"]
        row = [name, *(f"{line['flops'] / seconds[who] / 1e9:.0f}" for who in field)]
        if "NumPy" in field:
            ratios[name] = seconds["NumPy"] / seconds[OURS]
            row.append(f"{ratios[name]:.2f}")
        result.rows.append(row)
    if ratios:
        small = [name for name in ratios if lines[name]["longest"] <= 256]
        for what, names, limit in (("at worst", ratios, 0.95), ("at worst up to 256", small, 1)):
            worst = min(names, key=ratios.get)
            result.at_least(f"Speed against OpenBLAS, {what} ({worst})", ratios[worst], limit)
    return result


def rows(bench: Bench) -> Result:
    field = bench.field("NumPy", "JAX", "PyTorch", "torch.compile")
    lines = {who: _lines(bench, "rows", who) for who in field}
    result = _tabulate("row operations on 4096x1024, f32, called from Python", lines)
    if not bench.only_ours:
        for name, ours in lines[OURS].items():
            seconds, fastest = min((lines[who][name]["seconds"], who) for who in field[1:])
            what = f"Speed of {name}, against the fastest peer ({fastest})"
            result.at_least(what, seconds / ours["seconds"], 1)
    return result


def expressions(bench: Bench) -> Result:
    """The slowest of several hundred small expressions, among those that take NumPy 100 us."""
    lines = bench.run(script("expressions", bench.threads, 1 if bench.quick else 3)).lines
    timed = [(x["numpy"] / x["ours"], x["name"]) for x in lines if x["numpy"] > 100e-6]
    title = f"the slowest of {len(timed)} expressions, against NumPy"
    rows = [[f"`{name}`", f"{ratio:.2f}"] for ratio, name in sorted(timed)[:12]]
    result = Result(title, ["Expression", "Speed"], rows)
    result.at_least("Speed against NumPy, at worst", min(timed)[0], 0.7)
    result.at_most("Expressions under 0.7x", sum(ratio < 0.7 for ratio, _ in timed), 0, unit="")
    return result


def functions(bench: Bench) -> Result:
    most = {"cholesky": 1.5, "solve": 1.5, "qr": 5, "eigh": 1.5, "svd": 2}
    title = "in f64: 128 gradients of an MLP, a Jacobian of 10,000x20, and matrices of 1,000 or 200"
    result = Result(title, ["", OURS, "JAX"])
    for name, ours, theirs in bench.run(script("functions", bench.threads)).lines:
        result.rows.append([name, duration(ours), duration(theirs)])
        result.at_most(f"Time of {name}, against JAX", ours / theirs, most.get(name, 1))
    return result


def call(bench: Bench) -> Result:
    lines = {who: _lines(bench, "call", who) for who in bench.field("NumPy", "JAX", "PyTorch")}
    return _tabulate("a call from Python on 4x4 arrays", lines)


def _lines(bench: Bench, suite: str, who: str) -> dict[str, dict]:
    run = bench.run(script("operations", suite, who, bench.threads, bench.rounds))
    return {line["name"]: line for line in run.lines}


def _tabulate(title: str, lines: dict[str, dict[str, dict]]) -> Result:
    names = list(lines[OURS])
    rows = [[who, *(duration(its[n]["seconds"]) for n in names)] for who, its in lines.items()]
    return Result(title, ["", *names], rows)


def convolutions(bench: Bench) -> Result:
    header = ["", "Ours", "PyTorch", "Ours with gradients", "PyTorch"]
    result = Result("Convolutions in f32, from Python", header)
    for name, *seconds in bench.run(script("convolutions", bench.threads)).lines:
        result.rows.append([name, *map(duration, seconds)])
        result.at_least(f"{name}: speed against PyTorch", seconds[1] / seconds[0], 1)
        result.at_least(f"{name}: with its gradients", seconds[3] / seconds[2], 1)
    return result
