"""The limits on a program, each far above real use. Past one, the compiler refuses at once."""

SOURCE_BYTES = 64 << 20
NESTING = 200
"""The depth of brackets, blocks and operators inside one another."""
CALL_DEPTH = 200
BRANCH_DEPTH = 1000
"""The depth of branches after inlining, where an early return nests the rest of its def."""
INLINED_TOKENS = 20_000_000
"""The length of a def with every call in it written out."""
CHECKED_TOKENS = 100_000
"""A def whose calls are longer than this, written out, is checked only where it is called."""
OPERATIONS = 2_000_000
"""Operations, calls and unrolled iterations in a whole program."""
GRADIENT_ORDER = 8
"""Gradients inside gradients. Each order multiplies a program's length."""
TREE_LEAVES = 100_000
RANK = 16
ELEMENTS = 1 << 40
"""The elements in one tensor."""
LINE_BYTES = 1 << 20
"""The longest line that `lines` gives."""
THREADS = 256
SWEEP_RUNS = 100_000
ERRORS = 50
"""The most errors that one `mgc check` reports."""
