def unused(a: tensor[2x3], b: tensor[3x2]) = a - b  # error: 2x3 and 3x2
