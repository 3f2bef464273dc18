def f(x) = f(x)  # error: recurs
print f(1.0)
