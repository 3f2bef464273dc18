print sum(ones(2, 2), axis = 2)  # error: axis 2
