def f(x) = sum(x)
print grad(f(ones(2)))  # error: function
