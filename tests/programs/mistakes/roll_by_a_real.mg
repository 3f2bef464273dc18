print roll(ones(3), 0.5)  # error: a shift must be a single int, not a real
