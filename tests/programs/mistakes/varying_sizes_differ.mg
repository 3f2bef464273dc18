let x = [1.0, 2.0, 3.0]
for i in range(1, 3) { print x[:i] + x[i:] }  # stops: differ at runtime in dimension 0 (1 and 2)
