type Norm[d] = (gain: tensor[d], shift: tensor[d])
type Pair = (Norm[1], int)
def apply(x: tensor[..., d], p: Norm[d]) -> tensor[..., d] = x * p.gain + p.shift
def second(p: Pair) = p[1]
print apply([[1, 2]], (shift = [1, 1], gain = [2, 3]))  # => [[3.0, 7.0]]
print second(((gain = [1], shift = [1]), 4))            # => 4
