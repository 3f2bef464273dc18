var total = 0
for n in range(9, 11) { total += sum(bytes("{n}")) }
print total  # => 154
