print einsum("ii", ones(1, 3))  # error: i is both 1 and 3
