# kernels: 1
let x: tensor[64, 64] = load("x.npy")
print relu(x @ transpose(x) + x[0])
