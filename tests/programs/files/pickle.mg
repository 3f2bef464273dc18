print load("pickled.npy")  # error: pickle
