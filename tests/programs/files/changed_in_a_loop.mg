for i in range(2) {
  print sum(load("grid.npy"))  # stops: grid.npy
  save("grid.npy", ones(4))
}
# => 15.0
