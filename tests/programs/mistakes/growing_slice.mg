var y = zeros(2)
for i in range(2, 4) { y = ones(5)[:i] }  # stops: must keep its type and shape
