print tabulate((i, j) => 3 * i - j, 2, 3)                       # => [[0, -1, -2], [3, 2, 1]]
print tabulate(i => (half = i / 2, pair = (i, [i, 1] > 0)), 2)  # => {"half": [0.0, 0.5], "pair": [[0, 1], [[false, true], [true, true]]]}
print tabulate(i => [1.0, 2.0] * i, 0)                          # => []

# A tuple of sizes gives a tuple of indices, and a tuple indexes as its items do.
let cube = reshape(arange(12), 2, 3, 2)
print tabulate((at, last) => cube[at, 1 - last], (2, 2), 1)  # => [[[1], [3]], [[7], [9]]]
print tabulate(at => cube[at][1, 1], (n for n in range(0)))  # => [8, 9]

# The count may be known only at start-up, or vary.
param n = 3
print tabulate(i => i * n, n)  # => [0, 3, 6]
for round in range(3) {
  let some = arange(5)[:round]
  print sum(tabulate(i => some[i] + len(some), len(some)))
}
# => 0
# => 1
# => 5

# Each call draws as an item of vmap does, and the stream then moves on alike.
seed(3)
let first = (tabulate((i, j) => normal(2), 2, 2), uniform())
seed(3)
let second = (vmap(i => normal(2))(arange(4)), uniform())
print (all(reshape(first[0], 4, 2) == second[0]), first[1] == second[1])  # => [true, true]

# Results that are permuted and joined are written where they belong.
let a, b = tabulate((i, j) => (full(i * 2 + j, 2), arange(2) - j), 2, 2)
print reshape(permute(stack((b, a)), 1, 0, 2, 3), 2, 8)  # => [[0, 1, -1, 0, 0, 0, 1, 1], [0, 1, -1, 0, 2, 2, 3, 3]]
print concat((a, a))[:, 1, 0]                            # => [1, 3, 1, 3]

# Calls that draw nothing leave the stream alone, even if they hold loops.
def counted(n) {
  var total = 0
  for i in range(n) { total += i }
  return total
}
seed(4)
let next = (tabulate(counted, 3), vmap(counted)(arange(3)), uniform())[2]
seed(4)
print next == uniform()  # => true
