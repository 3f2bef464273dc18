precision f32

def select(a: tensor[2x2]) = -a
def halve(a: tensor[n, m]) = a / 2
