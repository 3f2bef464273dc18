def reset(var x) { x = 0 * x }  # note: the parameter is here
var x = ones(2)
reset(x)  # error: reset changes 'x', so it needs a var
# says: reset(var x)
