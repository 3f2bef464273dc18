let x = 1
  + 2  # error: put the expression in parentheses
