print [[1, 2], [3]]  # error: matrix rows have different lengths
