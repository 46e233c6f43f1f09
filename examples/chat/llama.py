"""A decoder of the Llama family in the tensor API, with its parameters under Hugging Face's names."""

from typing import Any

import numpy as np

from sprat import Tensor, nn

Config = dict[str, Any]


def head_size(config: Config) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def rotary_angles(config: Config, context: int) -> Any:
    """[context, half of a head]"""
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    if (kind := rope.get("rope_type", rope.get("type", "default"))) != "default":
        raise SystemExit(f"this example has no rotary embedding of the type {kind!r}")
    size, theta = head_size(config), rope.get("rope_theta") or config.get("rope_theta") or 10_000
    return np.outer(np.arange(context), float(theta) ** (-np.arange(0, size, 2) / size))


def rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return (first * cos - second * sin).cat(second * cos + first * sin, dim=-1)


class Cache:
    """A layer's keys and values so far, [heads, positions, features]. A step appends to them in place."""

    def __init__(self, config: Config, context: int) -> None:
        empty = config["num_key_value_heads"], 0, head_size(config)
        self.keys, self.values = Tensor.zeros(empty).reserve(context, 1), Tensor.zeros(empty).reserve(context, 1)


class Attention(nn.Module):
    def __init__(self, config: Config) -> None:
        width, self.size = config["hidden_size"], head_size(config)
        queries, keys = config["num_attention_heads"] * self.size, config["num_key_value_heads"] * self.size
        self.q_proj, self.o_proj = nn.Linear(width, queries, bias=False), nn.Linear(queries, width, bias=False)
        self.k_proj, self.v_proj = nn.Linear(width, keys, bias=False), nn.Linear(width, keys, bias=False)

    def forward(self, x: Tensor, cache: Cache, positions: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        def heads(projection: nn.Linear) -> Tensor:
            y: Tensor = projection(x)
            return y.unflatten(1, (-1, self.size)).transpose(0, 1)

        keys = cache.keys.assign(cache.keys.cat(rotated(heads(self.k_proj), cos, sin), dim=1))
        values = cache.values.assign(cache.values.cat(heads(self.v_proj), dim=1))
        seen = Tensor.arange(keys.shape[1]) <= positions.unsqueeze(1)
        sums = rotated(heads(self.q_proj), cos, sin).scaled_dot_product_attention(keys, values, seen)
        return sums.transpose(0, 1).flatten(1).linear(self.o_proj.weight)


class Mlp(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        self.gate_proj, self.up_proj = nn.Linear(width, hidden, bias=False), nn.Linear(width, hidden, bias=False)
        self.down_proj = nn.Linear(hidden, width, bias=False)

    def forward(self, x: Tensor) -> Any:
        return self.down_proj(self.gate_proj(x).silu() * self.up_proj(x))


class Layer(nn.Module):
    def __init__(self, config: Config) -> None:
        width, eps = config["hidden_size"], config["rms_norm_eps"]
        self.input_layernorm, self.self_attn = nn.RMSNorm(width, eps), Attention(config)
        self.post_attention_layernorm, self.mlp = nn.RMSNorm(width, eps), Mlp(width, config["intermediate_size"])

    def forward(self, x: Tensor, *place: Any) -> Any:
        x = x + self.self_attn(self.input_layernorm(x), *place)
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama:
    def __init__(self, config: Config, weights: str, context: int) -> None:
        if config["model_type"] != "llama" or config["hidden_act"] != "silu":
            raise SystemExit("this example runs models of the type 'llama', with SiLU")
        width, vocabulary = config["hidden_size"], config["vocab_size"]
        self.embedding, self.norm = nn.Embedding(vocabulary, width), nn.RMSNorm(width, config["rms_norm_eps"])
        self.layers = [Layer(config) for _ in range(config["num_hidden_layers"])]
        named: Config = {"model": {"embed_tokens": self.embedding, "layers": self.layers, "norm": self.norm}}
        if not config.get("tie_word_embeddings"):
            named["lm_head"] = nn.Linear(width, vocabulary, bias=False)
        nn.state.load_state_dict(named, weights)
        self.head: Tensor = named.get("lm_head", self.embedding).weight
        angles = rotary_angles(config, context)
        self.cos, self.sin = Tensor(np.cos(angles), "float32"), Tensor(np.sin(angles), "float32")
        self.caches = [Cache(config, context) for _ in self.layers]

    def __call__(self, tokens: Tensor) -> Tensor:
        """Appends tokens to the text so far, and gives the logits of the next one."""
        positions = Tensor.arange(tokens.shape[0]) + self.caches[0].keys.shape[1]
        x, cos, sin = self.embedding(tokens), self.cos[positions], self.sin[positions]
        for layer, cache in zip(self.layers, self.caches):
            x = layer(x, cache, positions, cos, sin)
        last: Tensor = self.norm(x[-1])
        return last.linear(self.head)
