def reset(var x) { x = 0 * x }
let x = ones(2)
reset(var x)  # error: 'x' is not a var
