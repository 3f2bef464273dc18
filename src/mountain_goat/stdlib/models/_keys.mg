# Refusing the keys of a model's files that would change its answers, and that nothing here applies.
import _files

# Each of the `keys` is a name, and the one value that it may have besides `none`.
def refuse_set(source, settings, keys) {
  for name, harmless in keys {
    let given = _files.field(settings, name, harmless)
    _files.require(given == none if harmless == none else given == harmless, source,
                   "it sets {name}, which is not supported")
  }
}
