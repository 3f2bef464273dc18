# A file of training data as tokens. Example i is the `ids` from `starts[i]`, of `lengths[i]`, and
# the loss is on those that are `learned`. There are `count` examples. Those that were made from one
# record have the same number in `records`.
import llama_files

# A conversation of more than `context` tokens is refused, unless it `may_cut` them.
def read(path, source, context, may_cut = true) {
  let language = llama_files.language(source, whole = true)
  return read_examples(path, language.tokenizer, language.template, context, may_cut)
}

# The examples' numbers in a random order, and how many of them to learn from. If it `holds_out`, that
# leaves a tenth, up to 32. The examples of one record stay together, and on one side.
def shuffled(examples, holds_out) {
  let records = examples.records[:examples.count]
  let count = len(records)
  let numbers = cumsum(int(records != roll(records, 1, 0) and arange(count) > 0))
  let order = argsort(uniform(count)[numbers])
  if not holds_out { return order, count }
  let held = minimum((count + 9) // 10, 32)
  let first = argmax(numbers[order] == numbers[order[count - held]])
  return order, first if first > 0 else sum(numbers == numbers[order[0]])
}

# As many as fit in `room` tokens of the examples `pick(i)`, `pick(i + step)` and so on, one after
# another. It moves `i` past them.
def pack(examples, pick, var i, end, step, room) {
  var places, positions, filled = int(zeros(room)), int(zeros(room)), 0
  while i < end {
    let example = pick(i)
    let length = len(places[:examples.lengths[example]])
    if filled + length > room { break }
    places[filled : filled + length] = examples.starts[example] + arange(length)
    positions[filled : filled + length] = arange(length)
    filled, i = filled + length, i + step
  }
  let taken = places[:filled]
  return (ids = examples.ids[taken], learned = examples.learned[taken], positions = positions[:filled])
}

# The checksum of the data that old checkpoints hold.
def old_sum(path, source) {
  let language = llama_files.language(source, whole = true)
  return read_examples(path, language.tokenizer, language.template, old_sum = true)
}

# The bytes with a question mark for each control character, but for tabs and line feeds.
def _harmless(x) {
  let is_wide = x == 194 and roll(x, -1, 0) < 160  # U+0080 to U+009F take two bytes.
  let is_control = x < 9 or x > 10 and x < 32 or x == 127 or is_wide or roll(is_wide, 1, 0)
  return where(is_control, 63, x)
}

# Writes example i to standard error, with what is learned marked. Of a long stretch it shows only
# the ends, and of a long conversation only the start.
def show(examples, i, source) {
  let tok, edge, most = llama_files.language(source, whole = true).tokenizer, 48, 6
  let first, end = examples.starts[i], examples.starts[i] + examples.lengths[i]
  def mark(colour, plain) {
    if is_terminal(2) { write_error("{text(int([27]))}[{colour}m") } else { write_error(plain) }
  }
  # It decodes from one token earlier, as the start of a text may lose its space.
  def put(start, stop) {
    def spelt(until) = bytes(decode(tok, examples.ids[maximum(start - 1, first) : until]))
    let all, skipped = spelt(stop), len(spelt(start))
    write_error(text(_harmless(all[skipped : skipped + minimum(len(all) - skipped, 8192)])))
  }
  var start, shown = first, 0
  while start < end and shown < most {
    let is_learned = examples.learned[start]
    let stop = start + sum(cumsum(int(examples.learned[start:end] != is_learned)) == 0)
    if is_learned { mark(32, "[[") }
    let is_long = stop - start > 3 * edge
    put(start, start + edge if is_long else stop)
    if is_long {
      write_error(" ... {stop - start - 2 * edge} tokens ... ")
      put(stop - edge, stop)
    }
    if is_learned { mark(0, "]]") }
    start, shown = stop, shown + 1
  }
  if start < end { write_error(" ... {end - start} tokens") }
  write_error("\n")
}
