print 2.0 ^ 3  # error: **
