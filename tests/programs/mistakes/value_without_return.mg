def f(x) { x * 2 }  # error: give it with return
