print load("grid.npy")   # => [[0.0, 1.0, 2.0], [3.0, 4.0, 5.0]]
print load("table.csv")  # => [[1.0, 2.5], [3.0, 4.0]]
print load("kinds.npz")  # => {"half": [1.5], "small": [-3], "flag": [true]}
let w = load("model.safetensors")
print (len(w.h), w.h[1].w[0], w.gaps[2][0], w.brain)  # => [2, 3.0, 3.0, [3.0, 4.0, 5.0]]
print read_bytes("hello.txt")                         # => [104, 195, 169]
print (exists("grid.npy"), exists("absent.npy"))      # => [true, false]
