let f = custom_grad(x => x, (up, y, x) => sum(up))
print f(ones(2))  # error: a gradient must be like its argument
