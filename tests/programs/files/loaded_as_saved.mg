save("grid.npy", ones(4))
print load("grid.npy")  # => [1.0, 1.0, 1.0, 1.0]
