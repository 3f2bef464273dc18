param i = 5
let x = [1.0, 2.0]
print x[i] if i < 2 else -1.0  # => -1.0
