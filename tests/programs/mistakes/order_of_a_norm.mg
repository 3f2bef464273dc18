print norm([3, 4], 1)  # error: give axis and keep by name
