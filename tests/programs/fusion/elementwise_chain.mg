# kernels: 1
let x = load("grid.npy")
print relu(exp(x) * 2 - x) / (x + 1)
