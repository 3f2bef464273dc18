print "{bytes("a")}"  # error: name the value with let
