report(x = ones(2))  # error: one number
