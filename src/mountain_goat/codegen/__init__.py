"""From a plan to machine code, through LLVM.

Each distinct kernel becomes one function, vectorised here rather than by LLVM. The order of steps
becomes a table that a small native runner walks, so compile time follows the number of distinct
kernels and not the length of the program.

`machine` imports nothing heavy, since a cached run needs it.
"""
