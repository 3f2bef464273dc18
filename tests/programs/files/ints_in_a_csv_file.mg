save("ids.csv", int([3, -1, 0]))
let ids: int[3] = load("ids.csv")
print ids // 2  # => [1, -1, 0]
save("halves.csv", [1, 2.5])
let halves: int[2] = load("halves.csv")  # stops: holds 2.5, but the program expects ints
