param x = 2.0
assert x > 1, "fine"
for i in range(5) {
  assert i < x, "reached {i} of {x:.1f}"  # stops: reached 2 of 2.0
  print i
}
# => 0
# => 1
