# Whichever axis of a kernel is empty, the values of lower rank that went into it are still there.
let x = ones(40, 40)
for n in range(2) {
  let rows = x[:n]
  let columns = x[:, :n]

  let each = x[0] + n
  print sum(sum(columns * each[:, none], axis = 1) + each)

  let across = x[1] + 2 * n
  print sum(sum(rows * across, axis = 0) + across)

  let scale = x[2, 2] + 3 * n
  print [sum(x @ columns * scale), sum(rows @ x * scale), sum(columns @ rows + scale), scale]

  let shift = x[3, 3] + 4 * n
  print [sum(cumsum(x[0, :n] + shift)), sum(sort(columns + shift)), shift]

  let part = x[4, 4] + 5 * n
  var y = zeros(2)
  y[arange(n)] = x[0, :n] * part
  print [y[0], part]
}
# => 40.0
# => 40.0
# => [0.0, 0.0, 1600.0, 1.0]
# => [0.0, 0.0, 1.0]
# => [0.0, 1.0]
# => 160.0
# => 240.0
# => [6400.0, 6400.0, 8000.0, 4.0]
# => [6.0, 240.0, 5.0]
# => [6.0, 6.0]
