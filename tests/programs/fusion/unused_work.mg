# kernels: 0
let x = load("grid.npy")
let unused = exp(x) @ transpose(x)
print transpose(transpose(x))
