param seven = 7
param x = 2.0
print (-x ** 2, x ** 3 ** 2, x ** -1, seven ** 2)         # => [-4.0, 512.0, 0.5, 49]
print (-seven // 2, -seven % 2, seven % -2, seven / 2)    # => [-4, 1, -1, 3.5]
print (-7.5 // x, -7.5 % x)                               # => [-4.0, 0.5]
print (x == 2, x != 2, x < 2, x <= 2, x > 2, x >= 2)      # => [true, false, false, true, false, true]
print not [true, false] or [true, false] and false        # => [false, true]
print 1.0 if x > 3 else 2.0 if x > 1 else 3.0             # => 2.0
print (int(-9223372036854775807) - 1) // (6 - seven) < 0  # => true
print (x +
       1)  # => 3.0
