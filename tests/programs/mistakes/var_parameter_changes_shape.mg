def f(var x) { x = 1.0 }  # error: must keep its type and shape
var x = ones(2, 2)
f(var x[0])
