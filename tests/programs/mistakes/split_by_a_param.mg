param n = 2
print split(ones(4), n)  # error: must be a constant above 0, not n
