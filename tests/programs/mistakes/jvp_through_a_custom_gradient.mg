import linalg
print jvp(linalg.cholesky, eye(2), eye(2))  # error: jvp cannot pass through a custom_grad
