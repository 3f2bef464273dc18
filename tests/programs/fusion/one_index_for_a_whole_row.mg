# An index that is the same all along a row sends every element of the row to one place.
var v = zeros(3)
v[full(int(1), 8)] = arange(8)
print v  # => [0.0, 7.0, 0.0]

def picked(t, ids) = sum(t[ids])
print grad(picked)([1.0, 1.0], full(int(0), 40))                         # => [40.0, 0.0]
print grad(picked)(ones(4, 1), arange(3)[:, none] + full(int(0), 3, 8))  # => [[8.0], [8.0], [8.0], [0.0]]

param k = 1
print grad(picked)([1.0, 1.0], full(k, 2))  # => [0.0, 2.0]
