precision f32
param tenth = 0.1
print tenth + 1e-9 == tenth                   # => true
print sum(full(tenth, 3000000))               # ~> 300000.0
print sum(full(tenth, 1000000, 2), axis = 0)  # ~> [100000.0, 100000.0]
print full(tenth, 1000000) @ ones(1000000)    # ~> 100000.0
print arange(1) + 16777217                    # => [16777217]
