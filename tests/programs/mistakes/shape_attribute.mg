print ones(2).shape  # error: size(
