def f(var x) = sum(x)
print grad(f)(ones(2))  # error: f has a var parameter, so it cannot be given to grad
