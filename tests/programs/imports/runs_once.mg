# with: width=2 counter.rate=3
precision f32
import counter  # => "counter runs"
import middle
def first(x: counter.Row) = x[0]
print (middle.doubled(), first(counter.row()), counter.tiny)  # => [[6.0, 6.0], 3.0, true]
