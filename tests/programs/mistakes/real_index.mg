print ones(3)[1.0]  # error: int
