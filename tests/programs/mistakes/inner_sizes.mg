print [[1, 2]] @ [[1, 2]]  # error: cannot multiply (matmul) shapes 1x2 and 1x2: inner dimensions differ
