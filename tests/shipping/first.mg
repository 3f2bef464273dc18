# Its names are C's, and its strings would end a comment.
param scale = 2.0
param copies = 2
let offsets = normal(3) * 0 + scale

def index(x: tensor[n], int: int) = x[int] * scale
def double(a: tensor[?x2], b: tensor[?x2]) = a + b
def select(a: tensor[n, k], b: tensor[k, m]) = a @ b
def create(errno: tensor[3]) = errno + offsets
def noise(n: int) = uniform(n * copies)
def squares(x: tensor[n]) = sum(x * x)
def slope(x: tensor[n]) = grad(squares)(x)
def total(w: (layers: (tensor[2], tensor[2]), on: bool), by = 1) = (sum = w.layers[0] + w.layers[1], on = w.on)
def positive(x: tensor) {
  assert x > 0, "\"%s\" */ \\ {x}"
}
def untyped(x) = x
