import optim
print optim.clip([3.0, 4], -1)  # stops: cannot be negative, but is -1
