let total = 0.0
for i in range(3) { let total = total + i }  # error: var
