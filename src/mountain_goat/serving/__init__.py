"""`mgc serve`: the ready models behind OpenAI's API."""
