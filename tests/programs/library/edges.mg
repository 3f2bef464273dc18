precision f32
import nn
import optim

let nan = inf - inf
let w = (a = [1.0], ids = arange(3), on = arange(2) > 0, slip = 0)
let slope = (a = [1.0], ids = arange(3) * 0, on = arange(2) < 0, slip = 1.0)
print optim.adamw(w, slope, optim.adamw_state(w), 0.5, decay = 1.0)[0].ids  # => [0, 1, 2]
print optim.sgd(w, slope, optim.sgd_state(w), 0.5)[0]                       # => {"a": [0.5], "ids": [0, 1, 2], "on": [false, true], "slip": -0.5}

print optim.clip([3e20, 4e20], 1.0)                  # ~> [0.6, 0.8]
print optim.clip(([3e-30], zeros(0), 4e-30), 1e-30)  # ~> [[6e-31], [], 8e-31]
print optim.clip([3e20, 4e20], inf)                  # ~> [3e20, 4e20]
print optim.clip([nan, 100], 1.0)                    # => [NaN, NaN]
print optim.clip(zeros(1), 0.0)                      # => [0.0]

print nn.cross_entropy([[20.0, 0.0]], int([0]))  # ~> 2.0611536e-9
print nn.cross_entropy([[20.0, 0.0]], int([1]))  # ~> 20.0
print nn.log_softmax([[20.0, 0.0], [1.0, 1.0]])  # ~> [[-2.0611536e-9, -20.0], [-0.693147, -0.693147]]

def attended(x) = sum(nn.attention(x.q, x.k, x.v))
print value_and_grad(attended)((q = [[1.0]], k = [[1.0], [nan]], v = [[5.0], [nan]]))
# => [5.0, {"q": [[0.0]], "k": [[0.0], [0.0]], "v": [[1.0], [0.0]]}]
