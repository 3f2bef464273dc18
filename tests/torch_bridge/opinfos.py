"""Which of PyTorch's `OpInfo`s lead to our rows, and their samples."""

import math

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo

GROUPS = {
    "layers": """
        F.linear matmul mm bmm addmm addmv baddbmm einsum F.conv1d F.conv2d F.conv3d
        F.conv_transpose1d F.conv_transpose2d F.layer_norm F.rms_norm F.group_norm F.batch_norm
        F.scaled_dot_product_attention F.max_pool1d F.max_pool2d F.max_pool3d F.avg_pool1d
        F.avg_pool2d F.avg_pool3d F.adaptive_avg_pool2d F.adaptive_avg_pool3d F.interpolate.nearest
        F.interpolate.bilinear F.interpolate.bicubic F.embedding F.cross_entropy F.nll_loss
        F.binary_cross_entropy F.one_hot softmax softmax.with_dtype log_softmax
    """,
    "indexing": """
        __getitem__ index_select gather index_put index_add index_copy scatter scatter_add
        scatter_reduce.sum scatter_reduce.mean scatter_reduce.amax scatter_reduce.amin
        masked_scatter slice_scatter select_scatter take_along_dim
    """,
    "shapes": """
        clone contiguous view reshape flatten unflatten squeeze squeeze.multiple unsqueeze expand
        permute transpose t select slice narrow split split_with_sizes chunk unbind cat stack flip
        roll repeat tril triu constant_pad_nd F.pad.reflect F.pad.replicate F.pad.circular sgn dist
        narrow_copy permute_copy unbind_copy view_copy unfold diagonal diagonal_scatter float int
        long bool byte bfloat16 half full full_like fill scalar_tensor zeros ones_like arange eye
        linspace
    """,
    "reductions": """
        sum mean prod logsumexp amax amin any all argmax argmin max.reduction_with_dim
        max.reduction_no_dim min.reduction_with_dim min.reduction_no_dim var var.unbiased var_mean
        std cumsum cumprod sort topk linalg.vector_norm histc bucketize
    """,
    "pointwise": """
        add sub rsub mul div.no_rounding_mode div.trunc_rounding div.floor_rounding floor_divide
        remainder fmod pow __rpow__ atan2 maximum minimum max.binary min.binary clamp clamp_min
        where masked_fill eq ne lt le gt ge logical_and logical_or logical_xor logical_not
        bitwise_and bitwise_or bitwise_xor bitwise_not isnan isinf neg abs sign reciprocal sqrt
        rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh
        acosh atanh sigmoid erf erfc floor ceil trunc round round.decimals_0 round.decimals_3
        round.decimals_neg_3 F.relu F.silu F.gelu F.elu F.leaky_relu F.hardtanh F.softplus
        F.hardsigmoid F.hardswish xlogy
    """,
}
INFOS = {x.full_name.replace("nn.functional.", "F."): x for x in op_db}
EDGES = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 1.5, 2.5, -2.5, 3.0, 1e-9, 1e20, -1e20]
EDGES += [math.inf, -math.inf, math.nan]


def add_samples(checker, name, most):
    """Of more than `most` samples, an even spread."""
    info, dtype = INFOS[name], checker.dtype
    # For bytes, PyTorch's own decomposition of this differs by one from its fixed-point kernel.
    is_unsettled = name == "F.interpolate.bilinear" and dtype == torch.uint8
    is_unsettled |= (
        name == "F.hardsigmoid" and dtype == torch.float64
    )  # Its kernel's 1/6 is an f32.
    if is_unsettled or dtype not in info.supported_dtypes("cpu"):
        return

    def f(input, args, kwargs):
        result = info.op(input, *args, **kwargs)
        may_tie = info.name == "topk" and dtype != torch.float32  # Then any order is right.
        return result.values.detach() if may_tie else result

    has_slopes = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    samples = list(enumerate(info.sample_inputs("cpu", dtype, requires_grad=has_slopes)))
    if most == math.inf and "max_pool" in name:  # The rest are these again, less a result.
        samples = [(i, x) for i, x in samples if x.kwargs["return_indices"]]
    count = min(most, len(samples))
    for i, x in (samples[(2 * k + 1) * len(samples) // (2 * count)] for k in range(count)):
        if not x.kwargs.get("dropout_p"):
            checker.add(f"{name}#{i}", f, x.input, x.args, x.kwargs)
    if dtype == torch.float32 and checker.route == "compile" and not checker.dynamic:
        edges, settings = torch.tensor(EDGES), samples[0][1].kwargs if samples else {}
        if info.name in ("int", "long", "byte"):  # Beyond an int's range, C promises nothing.
            edges = edges[edges.abs() < 100].abs()
        if isinstance(info, UnaryUfuncInfo) and not samples[0][1].args:
            checker.add(f"{name}#edges", f, edges, (), settings)
        if isinstance(info, BinaryUfuncInfo):
            checker.add(f"{name}#edges", f, edges[:, None], (edges,), settings)
