param n = 0
print arange(3) % n  # stops: zero
