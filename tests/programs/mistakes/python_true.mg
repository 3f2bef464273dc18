print True  # error: true
