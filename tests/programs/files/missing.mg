print load("absent.npy")  # error: absent.npy
