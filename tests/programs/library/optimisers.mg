import optim
var w = (a = [1.0], b = 2.0)
let slope = (a = [0.5], b = -1.0)
var state = optim.sgd_state(w)
for i in range(2) {
  let moved, next = optim.sgd(w, slope, state, 0.1, momentum = 0.5)
  w = moved
  state = next
}
print (w, state)  # => [{"a": [0.875], "b": 2.25}, {"velocity": {"a": [0.75], "b": -1.5}}]
let moved, adam = optim.adamw(w, slope, optim.adamw_state(w), 0.1, decay = (a = 0.0, b = 1.0))
print moved                                                                               # ~> {"a": [0.775], "b": 2.125}
print adam                                                                                # => {"step": 1, "mean": {"a": [0.05], "b": -0.1}, "square": {"a": [0.00025], "b": 0.001}}
print optim.adamw(moved, slope * 0, adam, 0.1)[0].b                                       # ~> 2.192006
print optim.clip(([3.0], 4.0), 1.0)                                                       # => [[0.6], 0.8]
print optim.clip(([3.0], 0.0), 10.0)                                                      # => [[3.0], 0.0]
print optim.clip(zeros(1), 1.0)                                                           # => [0.0]
print (optim.cosine(s, 110, 1.0, low = 0.2, warmup = 10) for s in (5, 10, 60, 110, 500))  # => [0.5, 1.0, 0.6, 0.2, 0.2]
