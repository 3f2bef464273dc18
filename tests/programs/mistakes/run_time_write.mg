var x = zeros(2)
x[argmax(uniform(1)) + [0, 6]] = 1  # stops: 6
