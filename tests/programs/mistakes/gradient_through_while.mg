def f(x) {
  var y = x
  while y < 10 { y *= 2 }  # error: while
  return y
}
print grad(f)(1.0)
