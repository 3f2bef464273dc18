def f(x) = x * 2
print grad(f)(ones(3))  # error: sum
