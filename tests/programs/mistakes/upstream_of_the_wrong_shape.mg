print vjp(x => x, ones(2))[1](ones(3))  # error: must be like the result
