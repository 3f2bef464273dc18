def square(x) = sum(x * x)
print grad(square)([1, 2])  # => [2.0, 4.0]
def loss(w, x) = sum(w.a * x) + w.b[0] ** 3
let loss = loss((a = [1.0], b = (2.0, 5.0)), [3.0])
print value_and_grad(loss)((a = [1.0], b = (2.0, 5.0)), [3.0])  # => [11.0, {"a": [3.0], "b": [12.0, 0.0]}]
def one_element(x) = row_sum(x * stop_grad(x))
print grad(one_element)([[2, 3]])  # => [[2.0, 3.0]]
def cube(x) = x ** 3
print (grad(grad(cube))(2.0), grad(grad(grad(cube)))(2.0))  # => [12.0, 6.0]
def confusing(x) {
  def inner(y) = x + y
  return x * grad(inner)(x)
}
print grad(confusing)(3.0)  # => 1.0
