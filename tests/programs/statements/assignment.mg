var w = (embed = zeros(2, 2), layers = ((gain = 1.0), (gain = 2.0)))
w.embed[1] = [1, 2]
w.embed[:, 0] += 5
w.layers[1].gain *= 4
print w  # => {"embed": [[5.0, 0.0], [6.0, 2.0]], "layers": [{"gain": 1.0}, {"gain": 8.0}]}
var x = zeros(4)
x[[3, 1]] = [7, 8]
x[::2] = -1
x[-1] /= 2
print x  # => [-1.0, 8.0, -1.0, 3.5]
var grid = zeros(2, 3)
grid[:, [2, 0]] = [[1, 2], [3, 4]]
grid[0][1] = 9
print grid  # => [[2.0, 9.0, 1.0], [4.0, 0.0, 3.0]]
var real = 0.5
real = 1
print real  # => 1.0
