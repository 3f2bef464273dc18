def twice(x) = 2 * x
var x = ones(2)
print twice(var x)  # error: 'x' is not a var parameter of twice
