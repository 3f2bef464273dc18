print [i for i in range(4)]  # error: a comprehension goes in parentheses
