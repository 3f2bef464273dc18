let x = ones(3)
print x[x > 0]  # error: where
