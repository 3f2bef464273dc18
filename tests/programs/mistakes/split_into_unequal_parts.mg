print split(ones(2, 7), 3)  # error: a size of 7 into 3 equal parts
