# kernels: 1
import nn
let x: tensor[64, 64] = load("x.npy")
print nn.layer_norm(x, x[0], x[1])
