# module
const width = 1
param rate = 1.0
type Row = tensor[width]
print "counter runs"
let tiny = rate + 1e-9 == rate
def row() = full(rate, width)
