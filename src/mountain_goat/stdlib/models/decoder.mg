# Any of the families of language models, chosen from its files. llama.mg describes the defs.
import gemma
import gpt_oss
import lfm2
import llama
import llama_files
import qwen35
import _adapters
import _decoders
import _files
import _gemma_files
import _qwen35_files

def _module(family) {
  for module, families in ((llama, llama_files.FAMILIES), (gemma, _gemma_files.FAMILIES),
                           (qwen35, _qwen35_files.FAMILIES), (lfm2, lfm2.FAMILIES),
                           (gpt_oss, gpt_oss.FAMILIES)) {
    if _files.is_among(family, families) { return module }
  }
  return none
}

# An `adapter` is PEFT's folder, or its name on the hub.
def open(source, weights = "stored", adapter = "") {
  let family = _decoders.family(source)
  _files.require(_module(family) != none, source,
                 "its architecture is {family}, which is not a known family")
  let model = _module(family).open(source, weights)
  return model if adapter == "" else _adapters.applied(model, adapter)
}

def _of(model) = _module(get(model, "family", "llama"))

def new_cache(model, context, format = "f16") = _of(model).new_cache(model, context, format)
def read(model, cache, tokens, start) = _of(model).read(model, cache, tokens, start)
def logits(model, features) = _of(model).logits(model, features)
def step(model, var cache, tokens, start) = _of(model).step(model, var cache, tokens, start)
def read_long(model, cache, tokens, start) = _of(model).read_long(model, cache, tokens, start)
