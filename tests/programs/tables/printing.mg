def f(i) {
  print i  # error: a function under tabulate cannot print
  return i
}
print tabulate(f, 3)
