print sqrt(16)  # error: sqrt needs a matrix, not a scalar
# says: help:
