let t = (i for i in range(1500))
print ((a + b for b in t) for a in t)  # error: more than the limit of 2,000,000 operations
