"""Lines, tokenizers and chat templates. Their libraries are imported only when they are used."""
