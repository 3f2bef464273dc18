let x: tensor[3, 2] = load("grid.npy")  # stops: grid.npy
print x
