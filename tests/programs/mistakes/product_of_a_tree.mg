print prod((a = [1, 2]))  # error: prod needs a tensor
