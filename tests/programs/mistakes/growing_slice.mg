for i in range(3) { print ones(3)[:i] }  # error: length
