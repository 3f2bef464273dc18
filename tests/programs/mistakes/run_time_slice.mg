param i = 2
print ones(3)[i : i + 2]  # stops: 4
