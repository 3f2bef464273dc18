x = 2.0  # error: var
