print var([1, 2])  # error: write variance(x)
