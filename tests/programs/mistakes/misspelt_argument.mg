def f(x, rate = 1.0) = x
print f(1.0, rat = 2.0)  # error: did you mean 'rate'?
