param c = true
def f(x: tensor) -> tensor { if c { return x } }  # error: return
