let x = [1.0, 2.0]
print tabulate(i => x[i], 2)      # => [1.0, 2.0]
print tabulate(i => x[i * i], 9)  # stops: index 4 is out of range for a size of 2
