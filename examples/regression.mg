# Fit a linear model to a CSV file of numbers: the last column is predicted from the others.
#
#   mgc run examples/regression.mg
#   mgc run examples/regression.mg data=yours.csv
#
# The default file is synthetic. Its columns are area, age, distance and rent, made as
# rent = 300 + 12 area - 4 age - 25 distance, plus normal noise with a deviation of 30.
param data = "examples/data/synthetic_rents.csv"
param steps = 100
param rate = 0.1

let table = load(data)
let inputs = table[:, :-1]
let target = table[:, -1]

# With every column on the same scale, one rate suits them all.
let centre = mean(inputs, axis = 0)
let spread = sqrt(mean((inputs - centre) ** 2, axis = 0))
assert all(spread > 0), "a column holds the same number in every row; leave it out"
let scaled = (inputs - centre) / spread

def loss(line) = mean((scaled @ line.weights + line.offset - target) ** 2)

var line = (weights = zeros(size(inputs, 1)), offset = 0.0)
for step in range(steps) {
  if step % 20 == 0 { report(step = step, error = sqrt(loss(line))) }
  line = line - rate * grad(loss)(line)
}
report(step = steps, error = sqrt(loss(line)))

# Back to the file's own units.
let weights = line.weights / spread
print "weights {weights}, offset {line.offset - sum(weights * centre):.1f}"
