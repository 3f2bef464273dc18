print einsum("i-j", ones(2, 2))  # error: needs a constant such as
