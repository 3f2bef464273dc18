import nn
param one = 1.0
let x = [1.0, 2.0, 3.0] * one
print nn.softmax(x + 1000)                     # ~> [0.0900306, 0.244728, 0.665241]
print nn.log_softmax(x)                        # ~> [-2.407606, -1.407606, -0.407606]
print nn.layer_norm(x, [2, 2, 2], [1, 1, 1])   # ~> [-1.449471, 1.0, 3.449471]
print nn.rms_norm(x, ones(3), eps = 0.0)       # ~> [0.46291, 0.92582, 1.38873]
print nn.gelu([-1, 1] * one)                   # ~> [-0.158808, 0.841192]
print nn.gelu_exact([-1, 1] * one)             # ~> [-0.158655, 0.841345]
print nn.softplus([-50, 0, 1000] * one)        # ~> [1.92875e-22, 0.693147, 1000.0]
print grad(nn.softplus)(0.0)                   # => 0.5
print nn.cross_entropy(stack((x, x)), [2, 0])  # ~> 1.407606
print grad(nn.cross_entropy)(x, 2)             # ~> [0.0900306, 0.244728, -0.334759]
print nn.cross_entropy([[0.0, -inf]], [0])     # => 0.0
print nn.sinusoids(2, 4)                       # ~> [[0.0, 1.0, 0.0, 1.0], [0.841471, 0.540302, 0.00999983, 0.99995]]
