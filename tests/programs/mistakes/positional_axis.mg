print sum(ones(2, 2), 0)  # error: axis =
