def f(var x) {
  var x = x + 1  # error: would hide the var parameter
}
var x = 1.0
f(var x)
