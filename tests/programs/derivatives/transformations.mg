import nn

def line(w, x) = sum(w.scale * x) + w.shift
let w = (scale = [1.0, 2.0], shift = 0.5)
print vmap(grad(line), axes = (none, 1))(w, [[1, 2, 3], [4, 5, 6]]).scale[2]  # => [3.0, 6.0]
print vmap(vmap((a, b) => a * b, (none, 0)), (0, none))([1, 2], [3, 4])       # => [[3.0, 4.0], [6.0, 8.0]]
print vmap(n => sum(arange(9)[:n]))(int([3, 0, 5]))                           # => [3, 0, 10]
print vmap((row, i) => row[i])([[1, 2], [3, 4]], int([1, 0]))                 # => [2.0, 3.0]
let drawn, later = vmap(x => uniform(2))(zeros(2)), uniform()
print (len(drawn), sum(drawn == later), sum(drawn == drawn[1, 0]))  # => [2, 0, 1]

def halvings(x) {
  var left, count = x, 0
  while left > 1 { left, count = left / 2, count + 1 }
  print count
  return left
}
print vmap(halvings)([3.0, 9.0])
# => 2
# => 4
# => [0.75, 0.5625]
print jacobian(halvings)(3.0)
# => 2
# => 0.25

# Each direction stays with its own jvp.
print jvp(x => x * jvp(y => x + y, 2.0, 1.0)[1], 3.0, 1.0)    # => [3.0, 1.0]
print jacobian(p => (p.scale * p.shift, 1))(w)[0]             # => {"scale": [[0.5, 0.0], [0.0, 0.5]], "shift": [1.0, 2.0]}
print hessian((x, k) => k * x[0] ** 2 * x[1])([3.0, 5.0], 2)  # => [[20.0, 12.0], [12.0, 0.0]]
print grad(x => (x * x, (n = 7)), aux = true)(3.0)            # => [6.0, {"n": 7}]

let kept, pull = vjp(x => nn.dropout(x, 0.5), ones(40))
print all(kept == pull(ones(40)))  # => true

let steep = custom_grad((x, by) => x * x, (upstream, result, x, by) => upstream * by * result)
print vmap(grad(steep), (0, none))([1.0, 2.0], 10.0)               # => [10.0, 40.0]
print grad(x => sum(vmap(steep, (0, none))(x, 10.0)))([1.0, 2.0])  # => [10.0, 40.0]
print hessian(steep)(2.0, 10.0)                                    # => 400.0
def doubled(x) {
  var y = x * steep(1.0, 1.0)
  while y < 10 { y *= 2 }
  return y
}
print jacobian(doubled)(1.0)                # => 16.0
print vmap(i => [5, 6][i])(int([0, 7, 9]))  # stops: index 7 is out of range
