var w = 1.0
def f(x) = x * w  # error: var
print f(1.0)
