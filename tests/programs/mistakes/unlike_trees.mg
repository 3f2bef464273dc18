print (a = 1.0) + (b = 1.0)  # error: b
