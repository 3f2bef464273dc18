# kernels: 1
import nn
let x: tensor[64, 64] = load("x.npy")
print nn.softmax(x)
