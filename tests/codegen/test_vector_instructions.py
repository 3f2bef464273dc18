"""Kernels really are made of each target's vector instructions."""

import ctypes
import re
from types import SimpleNamespace

import pytest
from llvmlite import binding as llvm

from mountain_goat.codegen.machine import assembly
from mountain_goat.codegen.target import Target, host
from mountain_goat.driver import pipeline
from mountain_goat.environment.interface import Interface
from mountain_goat.syntax.sources import source_from_text

TARGETS = {
    "avx2": Target.of("x86_64-unknown-linux-gnu", "x86-64-v3"),
    "avx512": Target.of("x86_64-unknown-linux-gnu", "x86-64-v4"),
    "neon": Target.of("aarch64-unknown-linux-gnu", "generic"),
}
INPUTS = 'precision f32\nlet x: tensor[256, 256] = load("x.npy")\n'


def assembly_of(program, target):
    with pipeline.compiling():
        function = pipeline.elaborate(source_from_text(program, "test.mg"), Interface(), None)
        return assembly(str(pipeline.generate(function, target, True).module), target)


@pytest.mark.parametrize(
    ("target", "expression", "instruction", "fewest"),
    [
        ("avx2", "sum(x + 1, axis = 1)", r"vaddps\s.*%ymm", 2),
        ("avx512", "sum(x + 1, axis = 1)", r"vaddps\s.*%zmm", 2),
        ("neon", "sum(x + 1, axis = 1)", r"fadd\s+v\d+\.4s", 2),
        # One for each accumulator of the tile.
        ("avx2", "x @ x", r"vfmadd\d+ps\s.*%ymm", 12),
        ("avx512", "x @ x", r"vfmadd\d+ps\s.*%zmm", 24),
        ("neon", "x @ x", r"fmla\s+v\d+\.4s", 24),
    ],
)
def test_instruction_appears(target, expression, instruction, fewest):
    text = assembly_of(f"{INPUTS}print {expression}", TARGETS[target])
    assert len(re.findall(instruction, text)) >= fewest


@pytest.mark.parametrize(("capabilities", "dots"), [(1 << 20, "signed"), (0xFF, "pairs")])
def test_an_arm_machine_is_asked_for_its_dot_products(monkeypatch, capabilities, dots):
    monkeypatch.setattr(llvm, "get_process_triple", lambda: "aarch64-unknown-linux-gnu")
    monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: llvm.FeatureMap(neon=True))
    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(getauxval={16: capabilities}.get))
    assert host.__wrapped__().dots == dots


def test_amds_own_shuffles_are_left_out(monkeypatch):
    """They are slow beside AVX, and a built program that had them would die on an Intel."""
    monkeypatch.setattr(llvm, "get_process_triple", lambda: "x86_64-unknown-linux-gnu")
    monkeypatch.setattr(llvm, "get_host_cpu_name", lambda: "znver3")
    features = llvm.FeatureMap(avx=True, avx2=True, fma=True, sse4a=True)
    monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: features)
    program = "precision f32\nprint argmax(transpose(uniform(9000, 4)))"
    assert not re.search(r"\b(insertq|extrq)", assembly_of(program, host.__wrapped__()))
