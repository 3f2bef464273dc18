# MiniLM as `mgc import` wrote it to minilm.mg, or as `bert` has it. Prints after each round.
precision f32
import bert
import minilm

const is_imported = true
param batch = 8
param time = 64
param rounds = 10

let network = bert.open("sentence-transformers/all-MiniLM-L6-v2")
for _ in range(rounds) {
  var total = 0.0
  for _ in range(5) {
    let ids, lengths = random_int(30000, batch, time), time - random_int(time // 4, batch)
    let mask = arange(time)[none, :] < lengths[:, none]
    let features = (minilm.forward(minilm.weights, ids, int(mask)).last_hidden_state if is_imported
                    else bert.features(network, ids, lengths))
    total += sum(abs(features) * mask[..., none])
  }
  print total
}
