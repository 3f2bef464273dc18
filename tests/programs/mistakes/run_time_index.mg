for i in range(9) { let unused = ones(2)[i * 5] }  # stops: 5
# says: 2
