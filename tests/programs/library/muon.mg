import optim

# Orthogonal columns of unlike lengths come out at about one length, by the iteration on 0.6 and 0.8.
let w = (tall = zeros(4, 2), folded = zeros(2, 1, 4), table = zeros(1, 2), gain = zeros(2))
let g = [[3.0, 0], [0, 4], [0, 0], [0, 0]]
let slope = (tall = g, folded = transpose(g)[:, none], table = [[1.0, -9]], gain = [5.0, -1])
let adam = (tall = false, folded = false, table = true, gain = false)
let moved, state = optim.muon(w, slope, optim.muon_state(w), 1.0, adam = adam)
print (moved.tall[0, 0], moved.tall[1, 1], sum(moved.tall == 0))    # ~> [-0.289150, -0.447682, 6]
print all(abs(moved.folded[:, 0] - transpose(moved.tall)) < 1e-12)  # => true
print (moved.table, moved.gain, state.step)                         # ~> [[[-1.0, 1.0]], [-1.0, 1.0], 1]
