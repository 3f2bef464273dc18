# A file of training data as tokens. Example i is the `ids` from `starts[i]`, of `lengths[i]`, and
# the loss is on those that are `learned`. There are `count` examples.
import _files
import _records
import llama_files

def _holds(content, words) {
  let wanted = bytes(words)
  return any(all(windows(pad(content, 0, len(wanted)), len(wanted)) == wanted, axis = 1))
}

# Whether a text opens as JSON does, or with the header of a table of examples.
def _looks_like_records(content) {
  let top = pad(content, 0, 256, value = 10)[:256]
  let is_shown = top > 32 and top < 128
  let shown = top[argsort(not is_shown)]
  let openings = ("{{\"", "{{'", "[{{", "[[{{")
  let is_json = any(stack((all(shown[:len(bytes(x))] == bytes(x)) for x in openings)))

  let is_header = cumsum(int(top == 10 and cumsum(int(is_shown)) > 0)) == 0
  let is_kept = is_header and (is_shown or top == 9) and top != bytes("\"")[0]
  let is_delimiter = any(top[:, none] == bytes(";|\t")[none, :], axis = 1)
  let lowered = where(top >= 65 and top <= 90, top + 32, top)
  let comma = bytes(",")[0]
  let cells = where(is_kept and not is_delimiter, lowered, comma)[argsort(not is_kept)]
  let row = pad(cells, 1, 1, value = comma)
  def has_columns(names) = all(stack((_holds(row, ",{name},") for name in names)))
  let headers = (("prompt", "completion"), ("prompt", "response"), ("instruction", "output"),
                 ("question", "answer"), ("role", "content"), ("user", "assistant"))
  let is_table = any(stack((has_columns(names) for names in headers)))
  return is_json or is_table or _holds(top, "\"[{{\"\"")  # The last is JSON in a quoted cell.
}

# Stretches of `context` tokens. A short text is cut in ten, so that a tenth can be held out.
def _from_text(path, source, context) {
  let room = len(read_bytes(path)) + 1
  var content, filled = int(zeros(room)), 0
  for line in lines(path) {
    let more = pad(bytes(line), 0, 1, value = 10)
    content[filled : filled + len(more)] = more
    filled += len(more)
  }
  assert not _looks_like_records(content),
    "{path} looks like JSON or a table, and not plain text; give its records in a .jsonl or .json"
  let tokens = encode(_files.words(source), text(content[:filled]), room, wrap = false)
  var ids = int(zeros(room))
  ids[:len(tokens)] = tokens
  let each = minimum(context, maximum(len(tokens) // 10, 32))
  let starts = arange(room) * each
  return (ids = ids, learned = ids >= 0, starts = starts, count = (len(tokens) + each - 2) // each,
          lengths = minimum(len(tokens) - starts, each))
}

# How many ids both start with.
def _shared(a, b) {
  let length = minimum(len(a), len(b))
  return sum(cumsum(int(a[:length] != b[:length])) == 0)
}

# Conversations in the model's own template, of which only the answers are learned; and texts.
def _from_records(path, source, context) {
  let language, table = llama_files.language(source), _records.read(path)
  let form = language.template
  # An exchange takes over 24 bytes of the file. A large file has no room for the very worst case.
  let opening = form.start + form.before_system + form.after_system
  let frame = len(bytes(opening + form.before_user + form.after_user + form.after_answer))
  let size = len(table.said) + 1
  let room = size + minimum((size // 24 + 1) * frame, size + 16_000_000)
  def said(i) = _records.said(table, i)
  def tokens(text) = encode(language.tokenizer, text, room, wrap = false, trim = form.trims)

  # A token may span a join, so the answer i is tokenised together with its question and the `lead`
  # to that. `known` is the lead's ids, if they are the last of those so far.
  def with_exchange(so_far, i, lead, known) {
    let asked = "{lead}{form.before_user}{said(i - 1)}{form.after_user}"
    let whole = tokens("{asked}{said(i)}{form.after_answer}")
    let start, kept = so_far.end - len(known), _shared(known, whole)
    var longer = so_far
    longer.end = start + len(whole)
    assert longer.end <= room, "{path} has too many short examples for this template; split it"
    longer.ids[start + kept : longer.end] = whole[kept:]
    longer.learned[start + _shared(tokens(asked), whole) : longer.end] = table.learned[i]
    return longer
  }

  def with_text(so_far, i) {
    let named = _files.field(_files.settings(source, "tokenizer_config.json"), "eos_token", "")
    let closing = named.content if has(named, "content") else named
    if closing != "" {
      assert not _holds(bytes(said(i)), closing),
        "{path}:{table.lines[i]}: its 'text' spells out the token {closing}; use 'messages'"
    }
    let ids = encode(language.tokenizer, "{said(i)}{closing}", room)
    var longer = so_far
    longer.end += len(ids)
    longer.ids[so_far.end : longer.end] = ids
    longer.learned[so_far.end : longer.end] = true
    return longer
  }

  let blank = int(zeros(room))
  var all = (ids = blank, learned = blank > 0, end = 0)
  var starts, lengths, count, start = blank[:size], blank[:size], 0, 0
  for i in range(table.count) {
    let first, origin = table.records[i], "{path}:{table.lines[i]}"
    if table.roles[i] == _records.TEXT {
      all = with_text(all, i)
      for place in range(start, all.end - 1, context) {
        starts[count], lengths[count] = place, minimum(all.end - place, context)
        count += 1
      }
      start = all.end
      continue
    }
    if table.roles[i] == _records.ASSISTANT {
      if i == first + 1 {
        all = with_exchange(all, i, form.start, blank[:0])
      } else if i == first + 2 {
        let lead = "{form.before_system}{said(first)}{form.after_system}"
        all = with_exchange(all, i, lead, blank[:0])
      } else {
        if has(form, "reasoning") {
          assert not _holds(bytes(said(i - 2)), form.reasoning.end),
            "{origin}: only the last answer may have {form.reasoning.end} in this model's template"
        }
        let lead = "{form.after_user}{said(i - 2)}{form.after_answer}"
        all = with_exchange(all, i, lead, tokens(lead))
      }
    }
    if i + 1 == table.count or table.records[i + 1] != first {
      let length = minimum(all.end - start, context)
      let is_useful = any(all.learned[start : start + length])
      if not is_useful {
        write_error("{origin}: note: left out, as no answer starts within {context} tokens\n")
      } else if all.end - start > context {
        write_error("{origin}: note: cut to the context of {context} tokens\n")
      }
      starts[count], lengths[count] = start, length
      count, start = count + int(is_useful), all.end
    }
  }
  return (ids = all.ids, learned = all.learned, starts = starts, lengths = lengths, count = count)
}

def _is_text(path) {
  for suffix in (".jsonl", ".JSONL", ".json", ".JSON", ".ndjson", ".NDJSON") {
    if ends_with(path, suffix) { return false }
  }
  for suffix in (".txt", ".TXT", ".md", ".MD") {
    if ends_with(path, suffix) { return true }
  }
  refuse("cannot learn from {path}: give JSON in a .jsonl or .json, or text in a .txt or .md")
}

def read(path, source, context) {
  return (_from_text if _is_text(path) else _from_records)(path, source, context)
}

# Old checkpoints know their data by a sum over its ids, with each turn tokenised apart.
def old_sum(examples, path, source) {
  if _is_text(path) { return sum(examples.ids * arange(len(examples.ids))) }
  let language, table = llama_files.language(source), _records.read(path)
  let form = language.template
  def added(so_far, text) {
    let ids = encode(language.tokenizer, text, len(examples.ids), wrap = false, trim = form.trims)
    return so_far + (total = sum(ids * (so_far.end + arange(len(ids)))), end = len(ids))
  }
  var all = (total = 0, end = 0)
  for i in range(table.count) {
    let said = _records.said(table, i)
    if table.roles[i] == _records.SYSTEM {
      all = added(all, "{form.before_system}{said}{form.after_system}")
    } else if table.roles[i] == _records.USER {
      if i == table.records[i] { all = added(all, form.start) }
      all = added(all, "{form.before_user}{said}{form.after_user}")
    } else {
      all = added(all, "{said}{form.after_answer}")
    }
  }
  return all.total
}
