type Model = (w: tensor[2], parts: (int, bool[1]))
let model = (w = [1.5, 2.5], parts = (3, [true]))
print exists("m.safetensors")  # => false
save("m.safetensors", model)
save("m.npz", model)
print exists("m.safetensors")  # => true
let back: Model = load("m.safetensors")
print back  # => {"w": [1.5, 2.5], "parts": [3, [true]]}
var again = (w = zeros(2), parts = (0, [false]))
again = load("m.npz")
print again  # => {"w": [1.5, 2.5], "parts": [3, [true]]}
var row = zeros(1, 2)
for i in range(2) {
  save("step{i}.csv", row + 0.1)
  row = load("step{i}.csv")
}
print row  # => [[0.2, 0.2]]
