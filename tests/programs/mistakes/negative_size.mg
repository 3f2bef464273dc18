param n = 1
print zeros(n - 2)  # stops: -1
