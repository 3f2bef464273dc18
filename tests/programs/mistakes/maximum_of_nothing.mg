param n = 0
print max(ones(n))  # stops: max
