var x = zeros(2)
x = zeros(3)  # error: 2
# says: 3
