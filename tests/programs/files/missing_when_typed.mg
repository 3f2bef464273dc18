let x: tensor[2] = load("absent.npy")  # stops: absent.npy
