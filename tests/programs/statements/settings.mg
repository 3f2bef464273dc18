# with: width=3 rate=2 name=kid on=true
const width = 1
param rate = 0.5
param name = "goat"
param on = false
print (ones(width) * rate, rate, on)  # => [[2.0, 2.0, 2.0], 2.0, true]
print name                            # => "kid"
