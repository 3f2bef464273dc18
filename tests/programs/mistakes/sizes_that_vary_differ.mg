let x = [2.0, 7.0, 1.0, 8.0]
for t in range(1, 4) {
  print stack((x[:t], concat((x[:t], [1]))))  # error: shapes [?] and [? + 1]: sizes ? and ? + 1 differ
}
