param n = 48
print narrow(ones(2, n), "q8_0")  # stops: q8_0 has blocks of 32, which do not divide a last axis of 48
