const name = "goat"
param where = "hill"
param x = 3.14159
print "{name} on a {where} # not a comment"          # => "goat on a hill # not a comment"
print "{x:.2f} {x:8.1e} {int(x):03d} {x > 3} {{x}}"  # => "3.14  3.1e+00 003 true {x}"
print "a\tb \"c\" \\"                                # => "a\tb \"c\" \\"
print bytes("hé")                                    # => [104, 195, 169]
print "{text(bytes(where)[::-1])}"                   # => "llih"
report(step = 1, loss = x, good = x > 3)             # => {"step": 1, "loss": 3.14159, "good": true}
