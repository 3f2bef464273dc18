import nn
param k = 2
param rate = 0.25
let logits = zeros(4000, 1) + log([[0.1, 0.6, 0.3]])
def shares(ids) = round(mean(one_hot(ids, 3), axis = 0) * 10)
print nn.sample(logits[0], temperature = 0)                    # => 1
print shares(nn.sample(logits))                                # => [1.0, 6.0, 3.0]
print shares(nn.sample(logits, temperature = 0.5, top_k = k))  # => [0.0, 8.0, 2.0]
print shares(nn.sample(logits, top_k = 50))                    # => [1.0, 6.0, 3.0]
let kept = nn.dropout(ones(10000), rate)
print (max(kept), min(kept), round(mean(kept == 0) * 20))  # => [1.3333333333, 0.0, 5.0]
print (nn.dropout([2.0], 0), nn.dropout([2.0], 1.0))       # => [[2.0], [0.0]]
