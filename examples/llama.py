"""A Llama with random weights, for trying out sizes without a download."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint


class Size(NamedTuple):
    vocabulary: int
    width: int
    layers: int
    heads: int
    key_heads: int
    inner_width: int
    ties_output: bool = False  # to the embedding


SIZES = {
    "tiny": Size(256, 64, 2, 4, 4, 192),
    "1b": Size(128_256, 2048, 16, 32, 8, 8192, ties_output=True),
    "7b": Size(32_000, 4096, 32, 32, 32, 11_008),
}


def rotated(x: Tensor) -> Tensor:
    """With rotary positions. The dimensions are the batch, the head, the position and a feature."""
    length, half = x.shape[2], x.shape[3] // 2
    rates = 10_000 ** (-torch.arange(half, device=x.device) / half)
    angles = torch.arange(length, device=x.device)[:, None] * rates
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    first, second = x.chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


class Layer(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.size, self.head_width = size, size.width // size.heads
        key_width = size.key_heads * self.head_width
        self.query = nn.Linear(size.width, size.width, bias=False)
        self.key = nn.Linear(size.width, key_width, bias=False)
        self.value = nn.Linear(size.width, key_width, bias=False)
        self.out = nn.Linear(size.width, size.width, bias=False)
        self.gate = nn.Linear(size.width, size.inner_width, bias=False)
        self.up = nn.Linear(size.width, size.inner_width, bias=False)
        self.down = nn.Linear(size.inner_width, size.width, bias=False)
        self.attention_norm = nn.RMSNorm(size.width, eps=1e-5)
        self.inner_norm = nn.RMSNorm(size.width, eps=1e-5)

    def forward(self, x: Tensor) -> Tensor:
        normed = self.attention_norm(x)
        query, key, value = (
            linear(normed).unflatten(2, (-1, self.head_width)).transpose(1, 2)
            for linear in (self.query, self.key, self.value)
        )
        is_grouped = self.size.key_heads != self.size.heads
        attended = functional.scaled_dot_product_attention(
            rotated(query), rotated(key), value, is_causal=True, enable_gqa=is_grouped
        )
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        normed = self.inner_norm(x)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed))


class Llama(nn.Module):
    def __init__(self, size: Size, recomputes: bool = False) -> None:
        super().__init__()
        self.recomputes = recomputes
        self.embedding = nn.Embedding(size.vocabulary, size.width)
        self.layers = nn.ModuleList(Layer(size) for _ in range(size.layers))
        self.norm = nn.RMSNorm(size.width, eps=1e-5)
        self.output = None if size.ties_output else nn.Linear(size.width, size.vocabulary, False)

    def forward(self, tokens: Tensor) -> Tensor:
        """The mean loss of predicting each token but the first."""
        x = self.embedding(tokens[:, :-1])
        for layer in self.layers:
            x = checkpoint(layer, x, use_reentrant=False) if self.recomputes else layer(x)
        logits = functional.linear(self.norm(x), (self.output or self.embedding).weight)
        return functional.cross_entropy(logits.flatten(0, 1).float(), tokens[:, 1:].flatten())


def random_llama(size: Size, dtype: torch.dtype, device: str, recomputes: bool = False) -> Llama:
    """Its weights are made where they stay, so that there is never a wider or a second copy."""
    with torch.device("meta"):
        model: Llama = Llama(size, recomputes).to(dtype)
    for param in model.to_empty(device=device).parameters():
        nn.init.normal_(param, std=0.02) if param.dim() > 1 else nn.init.ones_(param)
    return model
