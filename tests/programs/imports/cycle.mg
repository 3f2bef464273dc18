import cycle  # error: import
