print reshape(ones(6), 4, -1)  # error: 6
