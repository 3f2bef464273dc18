print (...(1, 2), a = 3)  # error: only a record can be spread into a record
