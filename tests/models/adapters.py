"""Running a model with an adapter."""

import mountain_goat
from tests.models.families import IDS

SHORT = IDS[:24] % 256


def adapted_logits(source, adapter):
    return mountain_goat.compile(f"""
        precision f32
        import decoder
        let model = decoder.open("{source}", "f32", "{adapter}")
        def whole(ids) {{
          let cache = decoder.new_cache(model, len(ids), "f32")
          return decoder.logits(model, decoder.read(model, cache, ids, 0)[0])
        }}""").whole(SHORT)
