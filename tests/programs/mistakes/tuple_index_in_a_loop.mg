let t = (1.0, 2.0)
for i in range(2) { print t[i] }  # error: enumerate
