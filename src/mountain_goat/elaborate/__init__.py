"""From the syntax tree to the `mg` dialect: names, types, sizes and trees.

The elaborator is an evaluator that runs while compiling. Tuples, records, functions, strings and
bare numbers are its own values and leave no trace; tensors are IR values, and computing with them
builds operations. Each call is inlined, so a def is checked with the very sizes it is given.
"""
