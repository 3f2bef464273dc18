import linalg
print linalg.eigh(ones(2, 3))  # error: a square matrix, not one of 2 by 3
