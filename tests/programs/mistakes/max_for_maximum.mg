print max(ones(2), 0)  # error: maximum
