# A scalar that is updated in the kernel of a vector changes once, however the vector is cut up.
var scale = 1.0
var x = ones(4096)
for i in range(3) {
  scale = scale + 1
  x = reshape(cumsum(reshape(x * scale, 64, 64), axis = 1), 4096)
}
print scale  # => 4.0
print x[:3]  # => [24.0, 96.0, 240.0]
