for i in range(2) { print ones(3)[i - 1] }  # stops: -1
