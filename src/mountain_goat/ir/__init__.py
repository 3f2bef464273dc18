"""The `mg` dialect: the one tensor IR, its builder, and its meaning in NumPy.

Broadcasts are explicit, trees are gone, random state is an ordinary value, and every size is a
polynomial in symbols that are fixed before a function starts.
"""
