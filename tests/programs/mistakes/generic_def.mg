def add(a: tensor[n], b: tensor[m]) = a + b  # error: n and m
