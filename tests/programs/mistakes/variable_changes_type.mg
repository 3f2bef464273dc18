var total = 0
total += 0.5  # error: 0.0
