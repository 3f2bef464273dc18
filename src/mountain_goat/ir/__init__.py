"""The `mg` dialect: the one tensor IR, its builder, and its meaning in NumPy.

Broadcasts are explicit, trees are gone, random state is an ordinary value, and every size is a
polynomial in symbols: those fixed before a function starts, and those that `mg.bind_size` binds.
"""
