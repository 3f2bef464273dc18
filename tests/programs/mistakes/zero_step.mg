param n = 0
for i in range(0, 3, n) { print i }  # stops: step
