let x = 1.0
x = 2.0  # error: var
