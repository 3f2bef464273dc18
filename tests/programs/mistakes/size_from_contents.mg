print zeros(argmax(uniform(3)))  # error: size
