var x = ones(2)
print sum(var x)  # error: sum changes none of its arguments
