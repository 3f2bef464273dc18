print ones(3)[0, 0]  # error: 2
