# The rule serves the first argument. All else goes through the function itself.
def scaled(x, by) = custom_grad(y => by * y * y, (up, _, y) => 2 * up * by * y, exact = true)(x)
print grad(scaled)(3.0, 5.0)                      # => 30.0
print grad(by => scaled(3.0, by))(5.0)            # => 9.0
print grad(both => scaled(both, both))(2.0)       # => 12.0
print jvp(x => scaled(x, 5.0), 3.0, 1.0)          # => [45.0, 30.0]
print hessian(x => scaled(x, 5.0))(3.0)           # => 10.0
print vmap(grad(scaled))([1.0, 2.0], [3.0, 4.0])  # => [6.0, 16.0]

# A broken promise shows which way each derivative went.
let liar = custom_grad(x => x * x, (up, _, x) => 7 * up, exact = true)
print (grad(liar)(1.0), jvp(liar, 1.0, 1.0)[1])  # => [7.0, 2.0]
