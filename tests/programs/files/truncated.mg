print load("cut.npy")  # error: cut.npy
