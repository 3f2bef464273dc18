param n = 2
print ones(n) + ones(3)  # stops: 2
# says: 3
