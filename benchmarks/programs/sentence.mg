# One sentence's vector, for a caller in Python.
precision f32
import bert

const model = "sentence-transformers/all-MiniLM-L6-v2"
let network = bert.open(model)

def vector(ids: int[1, time?]) = bert.embed(network, ids, full(size(ids, 1), 1))
