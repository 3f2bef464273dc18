def scaled(x) = 1.5 * x
