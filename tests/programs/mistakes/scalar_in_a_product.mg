print [[1, 2], [3, 4]] @ 2  # error: '@' (matrix product) needs two matrices, not a scalar
