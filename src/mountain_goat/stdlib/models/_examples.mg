# A file of training data as tokens. Example i is the `ids` from `starts[i]`, of `lengths[i]`, and
# the loss is on those that are `learned`. There are `count` examples.
import _files
import _records
import llama_files

def _contains(content, words) {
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
  def has_columns(names) = all(stack((_contains(row, ",{name},") for name in names)))
  let headers = (("prompt", "completion"), ("prompt", "response"), ("instruction", "output"),
                 ("question", "answer"), ("role", "content"), ("user", "assistant"))
  let is_table = any(stack((has_columns(names) for names in headers)))
  return is_json or is_table or _contains(top, "\"[{{\"\"")  # The last is JSON in a quoted cell.
}

# The tokens of a text file, padded with zeros, and their count. `wrap` adds BOS and the like.
def _text_ids(path, source, wrap) {
  let room = len(read_bytes(path)) + 16
  var content, filled = int(zeros(room)), 0
  for line in lines(path) {
    let more = pad(bytes(line), 0, 1, value = 10)
    content[filled : filled + len(more)] = more
    filled += len(more)
  }
  assert not _looks_like_records(content),
    "{path} looks like JSON or a table, and not plain text; give its records in a .jsonl or .json"
  let tokens = encode(_files.load_tokenizer(source), text(content[:filled]), room, wrap = wrap)
  var ids = int(zeros(room))
  ids[:len(tokens)] = tokens
  return ids, len(tokens)
}

# Chunks of `context` tokens. A short text is cut in ten, so that a tenth can be held out.
def _from_text(path, source, context) {
  let ids, total = _text_ids(path, source, wrap = true)
  let each = minimum(context, maximum(total // 10, 32))
  let starts = arange(len(ids)) * each
  return (ids = ids, learned = ids >= 0, starts = starts, count = (total + each - 2) // each,
          lengths = minimum(total - starts, each))
}

# The length of the common prefix.
def _common_prefix(a, b) {
  let length = minimum(len(a), len(b))
  return sum(cumsum(int(a[:length] != b[:length])) == 0)
}

# Conversations in the model's own template, of which only the answers are learned; and texts.
def _from_records(path, source, context, may_cut) {
  let language, table = llama_files.language(source), _records.read(path)
  let template = language.template
  # Room for the text, and the template's bytes for each exchange, which takes over 24 bytes of the
  # file. The cap keeps a large file from reserving the worst case.
  let frame = len(bytes(template.start + template.before_system + template.after_system
                        + template.before_user + template.after_user + template.after_answer))
  let size = len(table.said) + 1
  let room = size + minimum((size // 24 + 1) * frame, size + 16_000_000)
  def said(i) = _records.said(table, i)
  def tokens(text) = encode(language.tokenizer, text, room, wrap = false, trim = template.trims)

  # Append the answer i and its question. A token may span a join, so they are tokenised together
  # with the `lead`, the text before them. `known` is the lead's ids, if `so_far` ends with those.
  def with_exchange(so_far, i, lead, known) {
    let asked = "{lead}{template.before_user}{said(i - 1)}{template.after_user}"
    let whole = tokens("{asked}{said(i)}{template.after_answer}")
    let start, kept = so_far.end - len(known), _common_prefix(known, whole)
    var longer = so_far
    longer.end = start + len(whole)
    assert longer.end <= room, "{path} has too many short examples for this template; split it"
    longer.ids[start + kept : longer.end] = whole[kept:]
    longer.learned[start + _common_prefix(tokens(asked), whole) : longer.end] = table.learned[i]
    return longer
  }

  def with_text(so_far, i) {
    let named = get(_files.settings(source, "tokenizer_config.json"), "eos_token", "")
    let closing = named.content if has(named, "content") else named
    if closing != "" {
      assert not _contains(bytes(said(i)), closing),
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
  var longest = (length = 0, line = 0)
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
        all = with_exchange(all, i, template.start, blank[:0])
      } else if i == first + 2 {
        let lead = "{template.before_system}{said(first)}{template.after_system}"
        all = with_exchange(all, i, lead, blank[:0])
      } else {
        if has(template, "reasoning") {
          let closer = template.reasoning.end
          assert not _contains(bytes(said(i - 2)), closer),
            "{origin}: only the last answer may have {closer} in this model's template"
        }
        let lead = "{template.after_user}{said(i - 2)}{template.after_answer}"
        all = with_exchange(all, i, lead, tokens(lead))
      }
    }
    if i + 1 == table.count or table.records[i + 1] != first {
      let length = minimum(all.end - start, context)
      let is_useful = any(all.learned[start : start + length])
      let needed = "it needs context={all.end - start}"
      if not may_cut and all.end - start > context {
        if all.end - start > longest.length {
          longest = (length = all.end - start, line = table.lines[i])
        }
      } else if not is_useful {
        write_error("{origin}: note: left out, as no answer starts in {context} tokens; {needed}\n")
      } else if all.end - start > context {
        write_error("{origin}: note: cut to the context of {context} tokens; {needed}\n")
      }
      starts[count], lengths[count] = start, length
      count, start = count + int(is_useful), all.end
    }
  }
  let advice = "give context={longest.length} to fit them all, or context={context} to cut them"
  assert longest.length == 0,
    "{path}:{longest.line}: the longest conversation has {longest.length} tokens; {advice}"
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

# A conversation of more than `context` tokens is refused, unless it `may_cut` them.
def read(path, source, context, may_cut = true) {
  if _is_text(path) { return _from_text(path, source, context) }
  return _from_records(path, source, context, may_cut)
}

# The checksum of the data that old checkpoints hold. They tokenised each turn apart, and plain text
# with no BOS.
def old_sum(examples, path, source) {
  if _is_text(path) {
    let ids, _ = _text_ids(path, source, wrap = false)
    return sum(ids * arange(len(ids)))
  }
  let language, table = llama_files.language(source), _records.read(path)
  let template = language.template
  def added(so_far, text) {
    let ids = encode(language.tokenizer, text, len(examples.ids), wrap = false,
                     trim = template.trims)
    return so_far + (total = sum(ids * (so_far.end + arange(len(ids)))), end = len(ids))
  }
  var all = (total = 0, end = 0)
  for i in range(table.count) {
    let said = _records.said(table, i)
    if table.roles[i] == _records.SYSTEM {
      all = added(all, "{template.before_system}{said}{template.after_system}")
    } else if table.roles[i] == _records.USER {
      if i == table.records[i] { all = added(all, template.start) }
      all = added(all, "{template.before_user}{said}{template.after_user}")
    } else {
      all = added(all, "{said}{template.after_answer}")
    }
  }
  return all.total
}
