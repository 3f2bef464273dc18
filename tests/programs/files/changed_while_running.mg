save("grid.npy", ones(4))
print load("grid.npy")  # stops: grid.npy
