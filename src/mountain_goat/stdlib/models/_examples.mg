# A file of training data as tokens. Example i is the `ids` from `starts[i]`, of `lengths[i]`, and
# the loss is on those that are `learned`. There are `count` examples.
import _files
import llama_files

# Stretches of `context` tokens. A short text is cut in ten, so that a tenth can be held out.
def from_text(path, source, context) {
  let room = len(read_bytes(path)) + 1
  var content, filled = int(zeros(room)), 0
  for line in lines(path) {
    let more = pad(bytes(line), 0, 1, value = 10)
    content[filled : filled + len(more)] = more
    filled += len(more)
  }
  let tokens = encode(_files.words(source), text(content[:filled]), room, wrap = false)
  var ids = int(zeros(room))
  ids[:len(tokens)] = tokens
  let each = minimum(context, maximum(len(tokens) // 10, 32))
  let starts = arange(room) * each
  return (ids = ids, learned = ids >= 0, starts = starts, count = (len(tokens) + each - 2) // each,
          lengths = minimum(len(tokens) - starts, each))
}

# A conversation on each line, in the model's own template. Only the answers are learned.
def from_conversations(path, source, context) {
  let language, most = llama_files.language(source), len(lines(path))
  let form = language.template
  let room = len(read_bytes(path)) + most * len(bytes(form.start + form.before_system))
  def extended(so_far, text, is_answer) {
    let more = encode(language.tokenizer, text, room, wrap = false, trim = form.trims)
    var longer = so_far
    longer.ids[so_far.end : so_far.end + len(more)] = more
    longer.learned[so_far.end : so_far.end + len(more)] = is_answer
    longer.end += len(more)
    return longer
  }

  var all = (ids = int(zeros(room)), learned = zeros(room) > 0, end = 0)
  var starts, lengths, count = int(zeros(most)), int(zeros(most)), 0
  for number, line in enumerate(lines(path)) {
    if any(bytes(line) > 32) {
      let origin, start = "{path}:{number + 1}", all.end
      var due = 0  # Turns so far, not counting a system message.
      for i in range(json_count(line, "messages", origin)) {
        let role = json_string(line, "messages.{i}.role", origin)
        let content = json_string(line, "messages.{i}.content", origin)
        if i == 0 and role == "system" {
          all = extended(all, "{form.before_system}{content}{form.after_system}", false)
        } else if due % 2 == 0 {
          assert role == "user", "{origin}: message {i + 1} is from '{role}', where user is due"
          if i == 0 { all = extended(all, form.start, false) }
          all = extended(all, "{form.before_user}{content}{form.after_user}", false)
          due += 1
        } else {
          assert role == "assistant",
            "{origin}: message {i + 1} is from '{role}', where assistant is due"
          all = extended(all, "{content}{form.after_answer}", true)
          due += 1
        }
      }
      assert due > 1, "{origin}: there is no answer from the assistant to learn"
      let length = minimum(all.end - start, context)
      let is_useful = any(all.learned[start : start + length])
      if not is_useful {
        write_error("{origin}: note: left out, as no answer starts within {context} tokens\n")
      } else if all.end - start > context {
        write_error("{origin}: note: cut to the context of {context} tokens\n")
      }
      starts[count], lengths[count] = start, length
      count += int(is_useful)
    }
  }
  return (ids = all.ids, learned = all.learned, starts = starts, lengths = lengths, count = count)
}
