"""Whisper in the tensor API, from samples to logits, with its parameters under Hugging Face's names."""

from typing import Any

import numpy as np

from sprat import Tensor, nn

RATE, FRAME, HOP = 16_000, 400, 160
Memory = tuple[Tensor, Tensor]  # keys and values, [heads, positions, features]


def mel_filters(count: int) -> Any:
    """Triangles of equal area, [frequencies, count]. Their scale is linear up to 1 kHz, and logarithmic from there."""
    knee, growth = 15, np.log(6.4) / 27
    mels = np.linspace(0, knee + np.log(RATE / 2000) / growth, count + 2)
    edges = 1000 * np.where(mels < knee, mels / knee, np.exp(growth * (mels - knee)))
    hertz, low, middle, high = np.fft.rfftfreq(FRAME, 1 / RATE)[:, None], edges[:-2], edges[1:-1], edges[2:]
    return np.minimum((hertz - low) / (middle - low), (high - hertz) / (high - middle)).clip(0) * 2 / (high - low)


def log_mel(samples: Tensor, bands: int) -> Tensor:
    """[frames, bands]. A frame is short, so its Fourier transform is a product with a matrix."""
    frames = samples[None].pad((FRAME // 2, FRAME // 2), mode="reflect")[0].unfold(0, FRAME, HOP)[:-1]
    waves = np.fft.rfft(np.diag(np.hanning(FRAME + 1)[:-1]))
    power = (frames @ Tensor(waves.real, "float32")).square() + (frames @ Tensor(waves.imag, "float32")).square()
    level = (power @ Tensor(mel_filters(bands), "float32")).clamp(1e-10).log10()
    return (level.maximum(level.max() - 8) + 4) / 4


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        self.q_proj, self.k_proj = nn.Linear(width, width), nn.Linear(width, width, bias=False)
        self.v_proj, self.out_proj = nn.Linear(width, width), nn.Linear(width, width)
        self.heads, self.size = heads, width // heads

    def split(self, x: Tensor) -> Tensor:
        return x.unflatten(1, (self.heads, self.size)).transpose(0, 1)

    def memory(self, x: Tensor) -> Memory:
        return self.split(self.k_proj(x)), self.split(self.v_proj(x))

    def forward(self, x: Tensor, memory: Memory) -> Any:
        sums = self.split(self.q_proj(x)).scaled_dot_product_attention(*memory)
        return self.out_proj(sums.transpose(0, 1).flatten(1))


class EncoderLayer(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int) -> None:
        self.self_attn_layer_norm, self.self_attn = nn.LayerNorm(width), Attention(width, heads)
        self.final_layer_norm = nn.LayerNorm(width)
        self.fc1, self.fc2 = nn.Linear(width, hidden), nn.Linear(hidden, width)

    def with_mlp(self, x: Tensor) -> Any:
        return x + self.fc2(self.fc1(self.final_layer_norm(x)).gelu())

    def forward(self, x: Tensor) -> Any:
        normed = self.self_attn_layer_norm(x)
        return self.with_mlp(x + self.self_attn(normed, self.self_attn.memory(normed)))


class DecoderLayer(EncoderLayer):
    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__(width, heads, hidden)
        self.encoder_attn_layer_norm, self.encoder_attn = nn.LayerNorm(width), Attention(width, heads)

    def follow(self, x: Tensor, said: Memory, heard: Memory) -> tuple[Tensor, Memory]:
        normed = self.self_attn_layer_norm(x)
        keys, values = self.self_attn.memory(normed)
        said = said[0].cat(keys, dim=1), said[1].cat(values, dim=1)
        x = x + self.self_attn(normed, said)
        return self.with_mlp(x + self.encoder_attn(self.encoder_attn_layer_norm(x), heard)), said


class Encoder(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        width, self.bands = config["d_model"], config["num_mel_bins"]
        self.conv1, self.conv2 = nn.Conv1d(self.bands, width, 3, padding=1), nn.Conv1d(width, width, 3, 2, padding=1)
        self.embed_positions, self.layer_norm = nn.Embedding(config["max_source_positions"], width), nn.LayerNorm(width)
        sizes = width, config["encoder_attention_heads"], config["encoder_ffn_dim"]
        self.layers = nn.Sequential(*(EncoderLayer(*sizes) for _ in range(config["encoder_layers"])))

    def forward(self, samples: Tensor) -> Any:
        x = self.conv2(self.conv1(log_mel(samples, self.bands).T[None]).gelu()).gelu()
        return self.layer_norm(self.layers(x[0].T + self.embed_positions.weight))


class Decoder(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        width, self.most = config["d_model"], config["max_target_positions"]
        self.embed_tokens, self.layer_norm = nn.Embedding(config["vocab_size"], width), nn.LayerNorm(width)
        self.embed_positions = nn.Embedding(self.most, width)
        sizes = width, config["decoder_attention_heads"], config["decoder_ffn_dim"]
        self.layers = [DecoderLayer(*sizes) for _ in range(config["decoder_layers"])]

    def listen(self, encoded: Tensor) -> list[Memory]:
        return [layer.encoder_attn.memory(encoded) for layer in self.layers]

    def nothing_said(self) -> list[Memory]:
        def empty(layer: DecoderLayer) -> Tensor:
            return Tensor.zeros(layer.self_attn.heads, 0, layer.self_attn.size).reserve(self.most, 1)

        return [(empty(layer), empty(layer)) for layer in self.layers]

    def forward(
        self, token: Tensor, position: Tensor, said: list[Memory], heard: list[Memory]
    ) -> tuple[Tensor, list[Memory]]:
        """The logits of the next token, and `said` with this one."""
        x, longer = self.embed_tokens(token) + self.embed_positions(position), []
        for layer, own, other in zip(self.layers, said, heard):
            x, own = layer.follow(x, own, other)
            longer.append(own)
        return self.layer_norm(x).linear(self.embed_tokens.weight)[0], longer
