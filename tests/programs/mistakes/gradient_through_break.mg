def f(x) {
  var y = x
  for i in range(9) { if y > 10 { break } else { y *= 2 } }  # error: break
  return y
}
print grad(f)(1.0)
