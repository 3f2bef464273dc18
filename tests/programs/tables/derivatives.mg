# Neighbouring entries read the same elements.
def f(x) = sum(tabulate((i, j) => x[i] * x[i + j] ** 2, 2, 2))
let x = [1.0, 2.0, 3.0]
print grad(f)(x)                     # => [7.0, 25.0, 12.0]
print jvp(f, x, [1.0, 0.0, -1.0])    # => [31.0, -5.0]
print hessian(f)(x)                  # => [[6.0, 4.0, 0.0], [4.0, 14.0, 6.0], [0.0, 6.0, 4.0]]
print vmap(f)(stack((x, 2 * x)))     # => [31.0, 248.0]
print vmap(grad(f))(stack((x, -x)))  # => [[7.0, 25.0, 12.0], [7.0, 25.0, 12.0]]
