"""What to say to someone who reaches for a name from another library."""

_IN_MODULES = {
    "nn": "softmax log_softmax layer_norm rms_norm gelu softplus dropout cross_entropy attention "
    "sample silu linear rotary conv1d conv2d max_pool2d avg_pool2d group_norm upsample "
    "conv_transpose1d conv_transpose2d",
    "optim": "sgd adamw muon",
    "linalg": "cholesky solve solve_triangular slogdet qr eigh svd",
}
_SPELLINGS = {
    "var": "variance(x)", "cat concatenate": "concat((a, b))", "clamp": "clip(x, low, high)",
    "topk": "top_k(x, k)", "gather take_along_axis": "take_along(x, ids)", "identity": "eye(n)",
    "arctan2": "atan2(y, x)", "atan arctan": "atan2(x, 1)", "pow power": "a ** b",
    "square": "x ** 2", "rsqrt": "x ** -0.5", "ceil": "-floor(-x)", "rand": "uniform(a, b)",
    "randint": "random_int(limit, a, b)", "unsqueeze expand_dims": "x[none], or x[:, none]",
    "squeeze": "x[0], or x[:, 0]", "flatten ravel .flatten": "reshape(x, -1)", "flip": "x[::-1]",
    "outer": "a[:, none] * b[none, :]", "tree_map": "map(f, tree)", ".T": "transpose(x)",
    "stop_gradient detach .detach": "stop_grad(x)", "jacfwd jacrev": "jacobian(f)",
    "remat": "checkpoint(f)", "custom_vjp": "custom_grad(f, backward)", "numel": "size(x)",
    "ndim .ndim": "rank(x)", ".shape": "shape(x), or size(x, axis) for one size",
    "diag": 'einsum("ii->i", x) for the diagonal, or eye(n) * v for the matrix',
    "trace": 'einsum("ii->", x)', "inv": "linalg.solve(a, eye(n))", "det": "linalg.slogdet(a)",
    "scan fori_loop": "a for loop over a var", "jit": "nothing: every def is compiled",
    "chunk": "split(x, n)", "repeat_interleave": "repeat(x, n, axis)", "dtype .dtype": "kind(x)",
    "True": "true", "False": "false", "None": "none",
}  # fmt: skip

FOREIGN_NAMES = {
    **{
        n: f"import {m}, and write {m}.{n}"
        for m, names in _IN_MODULES.items()
        for n in names.split()
    },
    **{name: f"add `import {name}` at the top" for name in _IN_MODULES},
    **{name: f"write {text}" for names, text in _SPELLINGS.items() for name in names.split()},
    **dict.fromkeys(
        ["np", "jnp", "jax", "torch", "math"], "built-ins need no prefix: write exp(x)"
    ),
    **dict.fromkeys(["matmul", "dot", "bmm"], "the matrix product is a @ b"),
    "float": "tensor(x) makes a real",
    "randn": "normal(a, b) draws from the standard normal distribution",
    "relu": "relu is built in, and needs no prefix",
}
