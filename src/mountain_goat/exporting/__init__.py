"""Writing a language model, with an adapter merged in, for llama.cpp or for transformers."""
