def f(n: int, x: tensor[n]) = x
for i in range(3) { print f(i, ones(2)) }  # error: f uses 'n' as a size
