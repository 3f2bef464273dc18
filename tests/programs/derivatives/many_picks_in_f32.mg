# Added one by one in f32, these would be out by one part in ten thousand.
precision f32
def picked(t, count) = sum(t[arange(count) % 2] * 0.1)
print grad(picked)([1.0, 1.0], 200_000)  # ~> [10000.0, 10000.0]
param count = 200_000
print grad(picked)([1.0, 1.0], count)  # ~> [10000.0, 10000.0]
# large: it sorts 200,000 picks
