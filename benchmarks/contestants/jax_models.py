"""The two transformers in JAX."""

import jax
import jax.numpy as jnp


def norm(x, gain, shift=0.0):
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * gain + shift


def attention(q, k, v):
    """Written out, since `jax.nn.dot_product_attention` takes its softmax in f32."""
    scores = q @ k.mT * q.shape[-1] ** -0.5
    return jax.nn.softmax(jnp.where(jnp.tri(q.shape[-2], dtype=bool), scores, -jnp.inf)) @ v


def cross_entropy(logits, ids):
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), ids[..., None], -1).mean()


def book_loss(w, tokens, positions):
    x = w["embed"][tokens] + positions
    for block in w["blocks"]:
        heads, feed = block["attention"], block["feed"]
        h = norm(x, **block["attention_norm"])
        q, k, v = (jnp.einsum("btd,dhp->bhtp", h, heads[n]) for n in ("query", "key", "value"))
        x += jnp.einsum("bhtp,hpd->btd", attention(q, k, v), heads["output"])
        h = jax.nn.relu(norm(x, **block["feed_norm"]) @ feed["up"] + feed["up_bias"])
        x += h @ feed["down"] + feed["down_bias"]
    return cross_entropy(norm(x[:, 2:-1], **w["final_norm"]) @ w["unembed"], tokens[:, 3:])


def gpt_loss(w, tokens):
    # Batch and time share an axis wherever they can, which gives XLA plain matrix products.
    batch, time = tokens[:, 1:].shape
    x = (w["embed"][tokens[:, :-1]] + w["positions"]).reshape(batch * time, -1)
    for layer in w["layers"]:
        width, _, heads, part = layer["qkv"].shape
        qkv = norm(x, layer["attention_norm"]) @ layer["qkv"].reshape(width, -1)
        mixed = attention(*qkv.reshape(batch, time, 3, heads, part).transpose(2, 0, 3, 1, 4))
        x += mixed.swapaxes(1, 2).reshape(-1, width) @ layer["output"].reshape(width, width)
        x += jax.nn.gelu(norm(x, layer["feed_norm"]) @ layer["up"]) @ layer["down"]
    return cross_entropy(norm(x, w["final_norm"]) @ w["embed"].T, tokens[:, 1:].ravel())
