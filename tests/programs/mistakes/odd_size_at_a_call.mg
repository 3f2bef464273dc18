def half(x: tensor[2 * n]) = n
print half(ones(3))  # error: 2 * n
