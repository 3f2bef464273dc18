param n = 10
print zeros(int(0.8 * n))  # error: n * 8 // 10
