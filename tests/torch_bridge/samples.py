"""Checks calls of PyTorch against their translations, many to a compiled program.

By the route "compile", the gradient is PyTorch's backward graph, translated. By "import", composite
operations stay whole, and the gradient is our `grad` of the translation.
"""

import warnings
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

from mountain_goat import MountainGoatError, api
from mountain_goat.torch.code import Code, Lacking, call, literal
from mountain_goat.torch.table import ROWS
from mountain_goat.torch.translating import Translator, decompositions, row_name, tensors_of

TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.bfloat16: 3e-2}
BATCH = 24


@dataclass
class Case:
    name: str
    expected: list
    tolerance: float
    arguments: list = field(default_factory=list)
    parameters: list = field(default_factory=list)
    lines: list = field(default_factory=list)
    result: str = ""


class Checker:
    def __init__(self, route, dtype=torch.float32, dynamic=False):
        self.route, self.dtype, self.dynamic = route, dtype, dynamic
        self.real = torch.float64 if dtype == torch.float64 else torch.float32
        self.agreed, self.refused, self.wrong, self.reached = 0, Counter(), [], set()
        self._waiting, self._count = [], 0

    def add(self, name, f, *given, slopes=True):
        """`f(*given)`, where the tensors may lie anywhere in `given`."""
        leaves, structure = pytree.tree_flatten(given)
        inputs = [x.detach().clone() for x in leaves if torch.is_tensor(x)]
        varied = [x.requires_grad for x in leaves if torch.is_tensor(x)]

        def forward(*tensors):
            remaining = iter(tensors)
            items = [next(remaining) if torch.is_tensor(x) else x for x in leaves]
            results = pytree.tree_leaves(f(*pytree.tree_unflatten(items, structure)))
            return [x for x in results if torch.is_tensor(x)]

        self._count += 1
        try:
            with warnings.catch_warnings(action="ignore"):
                case = self._case(name, forward, inputs, varied if slopes else [])
        except Lacking as error:
            self.refused[f"{name.partition('#')[0]}: {error}"] += 1
            return
        self._waiting.append(case)
        if len(self._waiting) == BATCH:
            self.finish()

    def finish(self):
        waiting, self._waiting = self._waiting, []
        if waiting:
            self._check(waiting)

    def run(self, f, *inputs):
        """What the translation of `f` gives, unchecked."""
        case = Case("", [], 0)
        trace = self._traced if self.route == "compile" else self._exported
        _, body, results = self._translate(case, trace(lambda *x: [f(*x)], inputs))
        case.lines, case.result = case.lines + body, literal(results).text
        case.arguments[:0] = inputs
        return torch.from_numpy(np.array(self._results([case])[0][0]))

    def _case(self, name, forward, inputs, varied):
        n, chosen = len(inputs), [i for i, is_varied in enumerate(varied) if is_varied]

        def attached(tensors):
            return [x.detach().requires_grad_(i in chosen) for i, x in enumerate(tensors[:n])]

        values = forward(*attached([x.clone() for x in inputs]))
        weighed = [i for i, x in enumerate(values) if x.requires_grad]
        upstream = [torch.randn(values[i].shape, dtype=values[i].dtype) for i in weighed]
        if not weighed:
            chosen = []

        def joint(*tensors):
            own = attached(tensors)
            results = forward(*own)
            if not chosen:
                return results
            outputs, sources = [results[i] for i in weighed], [own[i] for i in chosen]
            slopes = torch.autograd.grad(outputs, sources, tensors[n:], materialize_grads=True)
            return [*results, *slopes]

        # Between operations we keep bf16 in f32, as Inductor does, so f32 is what to agree with.
        is_widened = self.dtype == torch.bfloat16
        expected = joint(
            *(x.float() if is_widened and x.is_floating_point() else x.clone() for x in inputs),
            *upstream,
        )
        case = Case(name, expected, TOLERANCES.get(self.dtype, 1e-4))
        if self.route == "compile":
            _, body, results = self._translate(case, self._traced(joint, inputs + upstream))
            case.lines += body
            case.result, given = literal(results).text, inputs + upstream
        else:
            names, body, results = self._translate(case, self._exported(forward, inputs))
            f, weights = f"f{self._count}", [f"u{self._count}_{i}" for i in weighed]
            point = literal([names[i] for i in chosen]).text
            heading = f"def {f}({', '.join(names[i].text for i in chosen)}) {{"
            case.lines += [heading, *body, f"return {literal(results).text}", "}"]
            terms = " + ".join(f"sum({f}(...x)[{i}] * {u})" for i, u in zip(weighed, weights))
            both = f"(...{f}(...{point}), ...grad(x => {terms})({point}))"
            case.result, given = both if chosen else f"{f}()", inputs + upstream
            case.parameters += weights
            case.arguments += upstream
        case.arguments[:0] = given[: len(case.parameters) - len(case.arguments)]
        return case

    def _traced(self, f, inputs, **how):
        """As AOTAutograd leaves it: decomposed, and with nothing changed in place."""
        how = how or {"decomposition_table": decompositions()}
        mode = "symbolic" if self.dynamic else "fake"
        try:
            with enable_python_dispatcher():
                module = make_fx(f, tracing_mode=mode, **how)(*inputs)
                if any(_is_mutable(x) for x in module.graph.nodes):
                    pure = torch.func.functionalize(module)
                    module = make_fx(pure, tracing_mode=mode, **how)(*inputs)
        except Exception as error:
            raise Lacking(f"PyTorch cannot trace it ({type(error).__name__})") from error
        for node in module.graph.find_nodes(
            op="call_function", target=torch.ops.aten.copy_.default
        ):
            node.replace_all_uses_with(node.args[1])
            module.graph.erase_node(node)
        module.graph.eliminate_dead_code()
        return module

    def _exported(self, f, inputs):
        whole = self._traced(f, inputs, pre_dispatch=True)
        targets = [x.target for x in whole.graph.nodes if hasattr(x.target, "overloadpacket")]
        if all(row_name(x) in ROWS for x in targets):
            return whole
        return self._traced(f, inputs)

    def _translate(self, case, module):
        """Gives the names of the inputs, the statements, and the results."""
        given = module.graph.find_nodes(op="placeholder")
        sizes = {
            n.node.expr: n.node.hint
            for x in given
            for n in x.meta["val"].shape
            if isinstance(n, torch.SymInt) and n.node.expr.is_Symbol
        }
        symbols = {x: f"{x}_{self._count}" for x in sizes}
        translator = Translator(self.real, torch.device("cpu"), symbols)
        codes, body = {x: Code(f"x{self._count}_{x.name}") for x in module.graph.nodes}, []
        for node in given:
            type, name = translator.type_of(node.meta["val"]), codes[node].text
            shape = ", ".join(str(n) if isinstance(n, int) else "?" for n in type.shape)
            case.parameters.append(f"{name}: {type.kind}[{shape}]" if "?" in shape else name)
            if "?" in shape:
                case.lines.append(f"let {name} = {call('reshape', codes[node], *type.shape).text}")
        for symbol, size in sizes.items():
            case.parameters.append(f"_{symbols[symbol]}: bool[{symbols[symbol]}?, 0]")
            case.arguments.append(torch.empty(size, 0, dtype=torch.bool))
        for node in module.graph.nodes:
            if node.op == "get_attr":
                case.parameters.append(codes[node].text)
                case.arguments.append(getattr(module, node.target))
            if node.op != "call_function" or not tensors_of(node):
                continue
            try:
                code = translator.code(node, codes.__getitem__)
            except Lacking as error:
                raise Lacking(f"{node.target} {error}") from error
            if isinstance(node.target, torch._ops.OpOverload):
                self.reached.add(row_name(node.target))
            if isinstance(code, tuple):
                codes[node] = code
            else:
                body.append(f"let {codes[node].text} = {code.text}")
        return (
            [codes[x] for x in given],
            body,
            [codes[x] for x in module.graph.output_node().args[0]],
        )

    def _results(self, cases):
        header = f"def run({', '.join(x for case in cases for x in case.parameters)}) {{"
        lines = [line for case in cases for line in case.lines]
        ending = f"return ({', '.join(case.result for case in cases)},)"
        source = "\n".join(["import aten", "import nn", header, *lines, ending, "}"])
        precision = {torch.float64: "f64", torch.bfloat16: "mixed"}.get(self.dtype, "f32")
        arguments = [x.contiguous() for case in cases for x in case.arguments]
        return api.compile(source, precision=precision).run(*arguments)

    def _check(self, cases):
        try:
            results = self._results(cases)
        except Exception as error:
            if len(cases) == 1:
                said = str(error) if isinstance(error, MountainGoatError) else repr(error)
                self.wrong.append(f"{cases[0].name}: {said}\n" + "\n".join(cases[0].lines))
            else:
                self._check(cases[: len(cases) // 2])
                self._check(cases[len(cases) // 2 :])
            return
        for case, got in zip(cases, results):
            if fault := _difference(got, case.expected, case.tolerance):
                self.wrong.append(f"{case.name}: {fault}\n" + "\n".join(case.lines))
            else:
                self.agreed += 1


def _is_mutable(node):
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def _difference(results, expected, tolerance):
    for i, (got, wanted) in enumerate(zip(results, expected, strict=True)):
        got, wanted = torch.from_numpy(np.array(got)), wanted.detach()
        kinds = [(x.is_floating_point(), x.dtype == torch.bool) for x in (got, wanted)]
        if kinds[0] != kinds[1] or got.shape != wanted.shape:
            return f"result {i} is {got.dtype} {got.shape}, not {wanted.dtype} {wanted.shape}"
        if wanted.is_floating_point():
            within = max(tolerance, 4 * torch.finfo(wanted.dtype).eps)
            got, wanted = got.double(), wanted.double()
            # A sum's rounding goes with its terms, for which the typical element stands.
            typical = wanted[wanted.isfinite()].abs().median().nan_to_num(0).clamp(min=1)
            agrees = torch.isclose(got, wanted, within, within * float(typical), equal_nan=True)
        else:
            agrees = got == wanted.to(got.dtype)
        if not agrees.all():
            return f"result {i} has {got[~agrees][:4].tolist()} for {wanted[~agrees][:4].tolist()}"
    return ""
