# The records of a file of JSON Lines, or of a JSON array, as one table of messages.
#
# There are `count` messages. Message i has the bytes `said[ends[i] : ends[i + 1]]` and the role
# `roles[i]`, and counts in the loss if `learned[i]`. Its record starts with message `records[i]`,
# on line `lines[i]` of the file.

let SYSTEM, USER, ASSISTANT, TEXT = int(0), int(1), int(2), int(3)

def _among(word, names) = any(stack((word == name for name in names)))
def _is(byte, letters) = any(byte == bytes(letters))

# The offset just past the record that opens at `start`, or the end of the file if it never closes.
def _record_end(content, start) {
  var i, depth, is_quoted = start + 1, 1, false
  while depth > 0 and i < len(content) {
    if is_quoted {
      is_quoted = not _is(content[i], "\"")
      i += int(_is(content[i], "\\"))
    } else {
      is_quoted = _is(content[i], "\"")
      depth += int(_is(content[i], "{{")) - int(_is(content[i], "}}"))
    }
    i += 1
  }
  return minimum(i, len(content))
}

# The table, with the messages of one more record.
def _with_record(before, record, origin) {
  def string(name) = json_string(record, name, origin)
  def is_given(name) = not _among(string("{name}.@json"), ("null", "[]", "{{}}", "\"\""))

  def extended(table, more) {
    let end = table.ends[table.count]
    var longer = table
    longer.said[end : end + len(bytes(more))] = bytes(more)
    longer.ends[table.count] += len(bytes(more))
    return longer
  }
  def opened(table, role, is_learned = true) {
    var longer = table
    longer.roles[table.count], longer.learned[table.count] = role, is_learned
    longer.ends[table.count + 1] = table.ends[table.count]
    longer.count += 1
    return longer
  }
  def with_field(table, role, name) = extended(opened(table, role), string(name))

  # `list`, `speaker` and `content` are the names that this shape of record uses.
  def with_messages(table, list, speaker, content) {
    var longer, expected = table, USER
    for i in range(json_count(record, list, origin)) {
      let message, place = "{list}.{i}", "{origin}: message {i + 1}"
      for k in range(json_count(record, "{message}.@keys", origin)) {
        let key = string("{message}.@keys.{k}")
        if not _among(key, (speaker, content, "weight")) {
          assert not is_given("{message}.{key}"), "{place} has '{key}', which cannot be learned"
        }
      }
      let who, weight = string("{message}.{speaker}"), string("{message}.weight.@json")
      assert _among(weight, ("null", "0", "0.0", "1", "1.0")),
        "{place} has the weight {weight}, where 0 and 1 are known"
      let is_learned = not _among(weight, ("0", "0.0"))
      if longer.count == before.count and who == "system" {
        longer = opened(longer, SYSTEM)
      } else if expected == USER {
        assert _among(who, ("user", "human")), "{place} is from '{who}', where user is due"
        assert not _among(weight, ("1", "1.0")), "{place} has a weight, but is no answer"
        longer, expected = opened(longer, USER), ASSISTANT
      } else {
        assert _among(who, ("assistant", "gpt")), "{place} is from '{who}', where assistant is due"
        longer, expected = opened(longer, ASSISTANT, is_learned), USER
      }
      if _is(bytes(string("{message}.{content}.@json"))[0], "[") {
        for k in range(json_count(record, "{message}.{content}", origin)) {
          let kind = string("{message}.{content}.{k}.type")
          assert kind == "text", "{place} has a part of the type '{kind}', which cannot be learned"
          longer = extended(longer, string("{message}.{content}.{k}.text"))
        }
      } else {
        longer = extended(longer, string("{message}.{content}"))
      }
    }
    return longer
  }

  # These fields are part of an example, so ignoring them would change what is learned. Any other,
  # such as an id, is only a label.
  let unsupported = ("tools", "functions", "documents", "chat_template_kwargs", "history", "weight",
                     "system_prompt", "chosen", "rejected", "kto_tag", "image", "images", "audios",
                     "videos")
  for k in range(json_count(record, "@keys", origin)) {
    let key = string("@keys.{k}")
    if _among(key, unsupported) {
      assert not is_given(key), "{origin}: the record has '{key}', which cannot be learned"
    }
  }
  assert string("label.@json") != "false",
    "{origin}: the record's 'label' marks a bad answer, which cannot be learned from"
  assert is_given("messages") or is_given("conversations") or not is_given("context"),
    "{origin}: the record has 'context', which cannot be learned; put it in the question"

  var table = before
  if is_given("system") { table = with_field(table, SYSTEM, "system") }
  if is_given("messages") {
    table = with_messages(table, "messages", "role", "content")
  } else if is_given("conversations") {
    table = with_messages(table, "conversations", "from", "value")
  } else if is_given("instruction") {
    table = with_field(table, USER, "instruction")
    if is_given("input") { table = extended(extended(table, "\n\n"), string("input")) }
    table = with_field(table, ASSISTANT, "output")
  } else if is_given("prompt") or is_given("completion") {
    table = with_field(with_field(table, USER, "prompt"), ASSISTANT, "completion")
  } else {
    assert string("text.@json") != "null",
      "{origin}: the record has no 'messages', 'conversations', 'instruction', 'prompt' or 'text'"
    assert table.count == before.count, "{origin}: a 'text' cannot have a 'system'"
    table = with_field(table, TEXT, "text")
  }
  let roles = table.roles[before.count : table.count]
  assert any(roles >= ASSISTANT and table.learned[before.count : table.count]),
    "{origin}: there is no answer from the assistant to learn"
  return table
}

def read(path) {
  let content = read_bytes(path)
  assert all(content != 0), "{path} is not text in UTF-8; save it as that"
  let blank = int(zeros(len(content) // 8 + 2))  # A message takes at least 8 bytes of the file.
  var table = (said = 0 * content, ends = blank, roles = blank, learned = blank > 0, count = 0)
  var records, lines = blank, blank
  var i, line, arrays = 0, 1, 0
  while i < len(content) {
    let origin, first = "{path}:{line}", table.count
    var stop = i + 1
    if _is(content[i], "{{") {
      stop = _record_end(content, i)
      table = _with_record(table, text(content[i:stop]), origin)
      records[first : table.count], lines[first : table.count] = first, line
    } else {
      arrays += int(_is(content[i], "[")) - int(_is(content[i], "]"))
      let is_bom = i < 3 and any(content[i] == int([239, 187, 191]))
      assert is_bom or _is(content[i], " \t\r\n[,]") and arrays >= 0,
        "{origin}: it is not JSON with a record in braces for each example"
    }
    line += sum(content[i:stop] == 10)
    i = stop
  }
  assert arrays == 0, "{path}:{line}: the file ends before its array does"
  return (said = table.said, ends = table.ends, roles = table.roles, learned = table.learned,
          count = table.count, records = records, lines = lines)
}

def said(table, i) = text(table.said[table.ends[i] : table.ends[i + 1]])
