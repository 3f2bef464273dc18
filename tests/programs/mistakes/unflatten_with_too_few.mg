print unflatten((a = 1, b = 2), (3,))  # error: 1 item for 2 leaves
