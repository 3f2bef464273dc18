# kernels: 1
param path = "grid.npy"
let first, second, third = split(load(path), 3)
print first * second + third
