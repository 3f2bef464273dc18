"""The machine that code is made for, as far as the generators care."""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Literal, NamedTuple

from llvmlite import binding as llvm

_LEVELS = {"x86-64-v3": "+avx2,+avx,+fma,+f16c"}
_LEVELS["x86-64-v4"] = _LEVELS["x86-64-v3"] + ",+avx512f,+avx512bw"
_ASK_FOR_AMX = 158, 0x1023, 18
"""arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA)"""
_HWCAP, _HAS_DOTS = 16, 1 << 20
"""Linux's AT_HWCAP and HWCAP_ASIMDDP."""


class Target(NamedTuple):
    """A CPU to compile for. It depends only on the CPU's type, so two such give the same bits."""

    triple: str
    cpu: str
    features: str = ""
    vector_bytes: int = 16
    registers: int = 32
    """How many vector registers it has."""
    first_cache: int = 32 << 10
    second_cache: int = 512 << 10
    """A lower bound on the bytes of L1 and L2 cache for each core."""
    bf16: Literal["", "vectors", "amx"] = ""
    """How bf16 products beat f32, if at all: with `vdpbf16ps` or with AMX. Intel's CPUs have the
    first too, but it is slower there than f32."""
    dots: Literal["pairs", "unsigned", "signed", "amx"] = "pairs"
    """Its best int8 dot product: `vpmaddubsw`, VNNI's `vpdpbusd`, Arm's `sdot`, or AMX."""

    @staticmethod
    def of(triple: str, cpu: str, features: str = "") -> Target:
        bare = Target(triple, cpu, features)
        if bare.has("avx512vnni") or bare.has("avxvnni"):
            bare = bare._replace(dots="unsigned")
        elif bare.has("dotprod"):
            bare = bare._replace(dots="signed")
        if bare.has("amx-bf16") and bare.has("amx-int8"):
            bare = bare._replace(bf16="amx", dots="amx")
        elif bare.has("avx512bf16") and cpu.startswith("znver"):
            bare = bare._replace(bf16="vectors")
        if bare.has("avx512f"):
            return bare._replace(vector_bytes=64, second_cache=1 << 20)
        if bare.is_x86:
            return bare._replace(vector_bytes=32 if bare.has("avx") else 16, registers=16)
        return bare

    def has(self, feature: str) -> bool:
        return f"+{feature}" in (self.features or _LEVELS.get(self.cpu, "")).split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_apple(self) -> bool:
        return "-apple-" in self.triple

    @property
    def streams_want_prefetching(self) -> bool:
        """Whether software prefetching speeds up long streams. Ice Lake loses a quarter by it."""
        return self.cpu.startswith("znver") and self.has("avx512f")

    @property
    def tiles_want_prefetching(self) -> bool:
        """Whether a product's operands should be prefetched. Zen 3 does better by itself."""
        return not self.cpu.startswith("znver") or self.has("avx512f")

    @property
    def streams(self) -> int:
        """How many prefetched streams get the most from memory. A Xeon gets half as much again
        with eight as with one, but Zen 3 a third less than with two."""
        return 2 if self.cpu.startswith("znver") and not self.has("avx512f") else 8

    @property
    def has_fma(self) -> bool:
        return not self.is_x86 or self.has("fma")


@cache
def host() -> Target:
    """This machine. Linux lets a process use AMX only once it has asked for permission."""
    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    if "sse4a" in features:  # Its shuffles have no AVX form, and beside AVX take a hundred cycles.
        features["sse4a"] = False
    if features.get("amx-bf16"):
        features["amx-bf16"] = "linux" in triple and ctypes.CDLL(None).syscall(*_ASK_FOR_AMX) == 0
    if triple.startswith(("aarch64", "arm64")):  # LLVM does not report this one.
        is_mac = "-apple-" in triple
        features["dotprod"] = is_mac or bool(ctypes.CDLL(None).getauxval(_HWCAP) & _HAS_DOTS)
    return Target.of(triple, llvm.get_host_cpu_name(), features.flatten())
