"""`--cpu`, `--target` and `--chip`: the machine to build for, and what to check at start-up."""

from contextlib import suppress
from typing import NamedTuple

from mountain_goat.codegen.target import Target, host
from mountain_goat.diagnostics import RunError, UsageError
from mountain_goat.runtime import cuda
from mountain_goat.schedule.machines import CHIPS, OLDEST_CAPABILITY, Gpu, chip_of


class Feature(NamedTuple):
    """As in `runtime/c/program.h`."""

    name: str
    leaf: int
    word: int
    bit: int
    state: int = 0


_EBX, _ECX, _EDX = 1, 2, 3
_YMM, _ZMM = 0x06, 0xE6
_SUBLEAF = 4
"""Add this to a register's number to read it from CPUID's subleaf 1."""
_TILES, _APX = 3 << 17, 1 << 19
_HWCAP, _HWCAP2 = 0, 1
_EXTENDED = 0x80000001


def _features(leaf: int, word: int, state: int, bits: dict[str, int]) -> list[Feature]:
    return [Feature(name, leaf, word, bit, state) for name, bit in bits.items()]


_V2 = _features(1, _ECX, 0, {"sse3": 0, "ssse3": 9, "sse4.1": 19, "sse4.2": 20, "popcnt": 23})
_V3 = [
    *_V2,
    *_features(1, _ECX, _YMM, {"avx": 28, "fma": 12, "f16c": 29}),
    *_features(7, _EBX, _YMM, {"avx2": 5}),
    *_features(7, _EBX, 0, {"bmi": 3, "bmi2": 8}),
    Feature("movbe", 1, _ECX, 22),
    Feature("lzcnt", _EXTENDED, _ECX, 5),
]
_V4 = [
    *_V3,
    *_features(7, _EBX, _ZMM, {"avx512f": 16, "avx512dq": 17, "avx512cd": 28}),
    *_features(7, _EBX, _ZMM, {"avx512bw": 30, "avx512vl": 31}),
]
_LEVELS: dict[str, dict[str, list[Feature]]] = {
    "x86_64": {"x86-64": [], "x86-64-v2": _V2, "x86-64-v3": _V3, "x86-64-v4": _V4},
    "aarch64": {"generic": []},
}
"""The baseline comes first."""
_NATIVE = {
    "x86_64": [
        *_V4,
        *_features(7, _EBX, _ZMM, {"avx512ifma": 21}),
        *_features(7, _ECX, _ZMM, {"avx512vbmi": 1, "avx512vbmi2": 6, "avx512vpopcntdq": 14}),
        Feature("avx512fp16", 7, _EDX, 23, _ZMM),
        Feature("avx512bf16", 7, _SUBLEAF, 5, _ZMM),
        Feature("avx512vnni", 7, _ECX, 11, _ZMM),
        Feature("avxvnni", 7, _SUBLEAF, 4, _YMM),
        Feature("gfni", 7, _ECX, 8),
        Feature("sse4a", _EXTENDED, _ECX, 6),
        Feature("egpr", 7, _SUBLEAF + _EDX, 21, _APX),  # LLVM's name for APX's registers.
    ],
    "aarch64": [
        *_features(0, _HWCAP, 0, {"lse": 8, "fullfp16": 9, "dotprod": 20, "sve": 22}),
        Feature("sve2", 0, _HWCAP2, 1),
    ],
}
"""The features that LLVM might use in a kernel. Others, such as cryptography, do not matter."""
AMX = Feature("amx-bf16", 7, _EDX, 22, _TILES)
"""Asking Linux for AMX enlarges signal frames, so only code that uses it requires it."""


def architecture(triple: str) -> str:
    return triple.partition("-")[0].replace("arm64", "aarch64")


def choose(cpu: str | None, target: str | None) -> Target:
    """By default this very CPU, or the baseline of another architecture."""
    triple = target or host().triple
    family = architecture(triple)
    is_apple = "-macos" in triple or "-darwin" in triple
    if family not in _LEVELS or not (is_apple or "linux" in triple.split("-")):
        help = "the targets are x86_64-linux-gnu, aarch64-linux-gnu, x86_64-macos and aarch64-macos"
        raise UsageError(f"cannot build for {triple}", help)
    is_here = (family, is_apple) == (architecture(host().triple), host().is_apple)
    choices = ["native"] * is_here + list(_LEVELS[family])
    cpu = cpu or choices[0]
    if cpu not in choices:
        raise UsageError(f"--cpu for {family} is one of {', '.join(choices)}, not {cpu!r}")
    if cpu == "native":
        return host()
    if is_apple and family == "aarch64":  # Every such Mac has all that the first one had.
        return Target.of("arm64-apple-macosx11.0", "apple-m1", "+dotprod")
    return Target.of(f"{family}-{'apple-macosx11.0' if is_apple else 'unknown-linux-gnu'}", cpu)


def choose_chip(name: str | None, target: Target) -> Gpu:
    """By default this machine's GPU. With none, it is `any`, which has what all chips have."""
    if target.is_apple:
        raise UsageError("macOS has no NVIDIA driver, so --device cuda builds only for Linux")
    if not name:
        with suppress(RunError):
            return cuda.device().chip
    least = chip_of(OLDEST_CAPABILITY, min(chip.shared_bytes for chip in CHIPS.values()))
    return CHIPS.get(name or "any", least)


def required_features(target: Target) -> list[Feature]:
    family = architecture(target.triple)
    if target.features:
        return [feature for feature in _NATIVE[family] if target.has(feature.name)]
    return _LEVELS[family].get(target.cpu, [])
