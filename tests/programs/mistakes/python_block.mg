for i in range(3):  # error: {
  print i
