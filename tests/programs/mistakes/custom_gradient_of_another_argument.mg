let f = custom_grad((x, k) => x * k, (up, y, x, k) => up * k)
print grad(k => f(2.0, k))(3.0)  # error: needs more than the first argument
