print einsum("ij->k", ones(2, 2))  # error: the letter k that no operand has
