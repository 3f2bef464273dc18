def f(x) = (x, x)
var w = ones(2)
w = f(w)  # error: to take a tuple apart
