let t = (i for i in range(1500))
var total = 0.0
for a in t { for b in t { total += a * b } }  # error: more than the limit of 2,000,000 operations
