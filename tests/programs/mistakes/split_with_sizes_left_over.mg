param n = 4
print split(ones(n), (1, 2))  # stops: a size of 4 into parts that add up to 3
