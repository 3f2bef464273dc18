def f(x: tensor[a * b]) = zeros(a)  # error: the size 'a' cannot be worked out
