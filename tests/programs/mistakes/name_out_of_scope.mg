if true { let inner = 1.0 }
print inner  # error: inner
