save("weights.pt", ones(2))  # error: .safetensors
