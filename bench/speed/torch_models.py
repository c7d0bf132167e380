"""The models of models/nets, written from torch.nn alone.

The benchmark races these, and the tests' reference values are made from them. So each is written the way that runs
fastest in PyTorch, and is known to compute what gpuaccept does.
"""

import re
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional


def convolution(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = convolution(inputs, width, 1), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = convolution(width, width, 3, stride), nn.BatchNorm2d(width)
        self.conv3, self.bn3 = convolution(width, 4 * width, 1), nn.BatchNorm2d(4 * width)
        self.projects = stride != 1 or inputs != 4 * width
        if self.projects:
            self.shortcut, self.shortcut_bn = convolution(inputs, 4 * width, 1, stride), nn.BatchNorm2d(4 * width)

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn1(self.conv1(x)).relu_()
        y = self.bn2(self.conv2(y)).relu_()
        y = self.bn3(self.conv3(y))
        y += self.shortcut_bn(self.shortcut(x)) if self.projects else x
        return y.relu_()


class ResNet(nn.Module):
    """Takes images of [batch, 3, size, size] to logits of [batch, classes]."""

    def __init__(self, classes: int, tiny: bool) -> None:
        super().__init__()
        self.image_size = 32 if tiny else 224
        inputs = width = 8 if tiny else 64
        self.stem, self.stem_bn = convolution(3, width, 7, 2), nn.BatchNorm2d(width)
        self.stages = []
        for number, blocks in enumerate([2, 1] if tiny else [3, 4, 6, 3]):
            stage = nn.Sequential()
            for block in range(blocks):
                stage.add_module(f"block{block}", Bottleneck(inputs, width, 2 if number > 0 and block == 0 else 1))
                inputs = 4 * width
            self.add_module(f"stage{number}", stage)
            self.stages.append(stage)
            width *= 2
        self.head = nn.Linear(inputs, classes)

    def forward(self, images: Tensor) -> Tensor:
        x = functional.max_pool2d(self.stem_bn(self.stem(images)).relu_(), 3, 2, 1)
        for stage in self.stages:
            x = stage(x)
        return self.head(functional.adaptive_avg_pool2d(x, 1).flatten(1))


class TransformerLayer(nn.Module):
    """What nn.TransformerEncoderLayer computes, without its copies around the attention."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv, self.project, self.norm1 = nn.Linear(width, 3 * width), nn.Linear(width, width), nn.LayerNorm(width)
        self.expand, self.contract = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.norm2 = nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        parts = self.qkv(x).unflatten(-1, (self.heads, 3, -1)).unbind(3)
        attended = functional.scaled_dot_product_attention(*(part.transpose(1, 2) for part in parts), is_causal=True)
        x = self.norm1(x + self.project(attended.transpose(1, 2).flatten(2)))
        hidden = self.expand(x.flatten(0, 1)).relu_()  # in place on a view, backward would copy the whole tensor
        return self.norm2(x + self.contract(hidden).view_as(x))


class Transformer(nn.Module):
    """Takes tokens of [batch, position] to logits of [batch x position, classes]."""

    def __init__(self, classes: int, tiny: bool, seq_length: int) -> None:
        super().__init__()
        layers, width, heads = (2, 32, 2) if tiny else (12, 1024, 16)
        self.embedding = nn.Embedding(classes, width)
        angles = torch.arange(seq_length)[:, None] * 10000 ** (-torch.arange(0, width, 2) / width)
        self.register_buffer("positions", torch.stack([angles.sin(), angles.cos()], -1).flatten(1))
        self.layers = [TransformerLayer(width, heads) for _ in range(layers)]
        for number, layer in enumerate(self.layers):
            self.add_module(f"layer{number}", layer)
        self.head = nn.Linear(width, classes)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embedding(tokens) + self.positions
        for layer in self.layers:
            x = layer(x)
        return self.head(x).flatten(0, 1)


class Lstm(nn.Module):
    """Takes tokens of [batch, position] to logits of [batch x position, classes]."""

    def __init__(self, classes: int, tiny: bool) -> None:
        super().__init__()
        width = 32 if tiny else 1024
        self.embedding = nn.Embedding(classes, width)
        self.lstm = nn.LSTM(width, width, num_layers=2, batch_first=True)
        self.head = nn.Linear(width, classes)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.lstm(self.embedding(tokens))[0]).flatten(0, 1)


def turned(heads: Tensor, turns: Tensor) -> Tensor:
    """RoPE on [batch, position, head, width], with real numbers, which torch.compile can fuse."""
    first, second = heads.unflatten(-1, (-1, 2)).unbind(-1)
    cosine, sine = turns
    return torch.stack([first * cosine - second * sine, first * sine + second * cosine], -1).flatten(3).type_as(heads)


class LlamaLayer(nn.Module):
    def __init__(self, width: int, heads: int, kv_heads: int, hidden: int) -> None:
        super().__init__()
        self.heads = [heads, kv_heads, kv_heads]
        self.norm1, self.norm2 = nn.RMSNorm(width, eps=1e-5), nn.RMSNorm(width, eps=1e-5)
        self.qkv = nn.Linear(width, sum(self.heads) * width // heads, bias=False)
        self.project = nn.Linear(width, width, bias=False)
        self.expand, self.contract = nn.Linear(width, 2 * hidden, bias=False), nn.Linear(hidden, width, bias=False)

    def forward(self, x: Tensor, turns: Tensor) -> Tensor:
        query, key, value = self.qkv(self.norm1(x)).unflatten(-1, (sum(self.heads), -1)).split(self.heads, 2)
        parts = (part.transpose(1, 2) for part in (turned(query, turns), turned(key, turns), value))
        attended = functional.scaled_dot_product_attention(*parts, is_causal=True, enable_gqa=True)
        x = x + self.project(attended.transpose(1, 2).flatten(2))
        gate, up = self.expand(self.norm2(x)).chunk(2, -1)
        return x + self.contract(functional.silu(gate) * up)


class Llama(nn.Module):
    """Takes tokens of [batch, position] to logits of [batch x position, classes]."""

    def __init__(self, classes: int, tiny: bool, seq_length: int, layers: int) -> None:
        super().__init__()
        width, heads, kv_heads, hidden = (32, 4, 2, 48) if tiny else (4096, 32, 8, 14336)
        self.embedding = nn.Embedding(classes, width)
        frequencies = 500000 ** (-torch.arange(0, width // heads, 2) / (width // heads))
        angles = torch.arange(seq_length)[:, None, None] * frequencies
        self.register_buffer("turns", torch.stack([angles.cos(), angles.sin()]))
        self.layers = [LlamaLayer(width, heads, kv_heads, hidden) for _ in range(layers)]
        for number, layer in enumerate(self.layers):
            self.add_module(f"layer{number}", layer)
        self.norm, self.head = nn.RMSNorm(width, eps=1e-5), nn.Linear(width, classes, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embedding(tokens)
        for layer in self.layers:
            x = layer(x, self.turns)
        return self.head(self.norm(x)).flatten(0, 1)


def named_parameters(net: nn.Module) -> Iterator[tuple[str, Tensor]]:
    """By gpuaccept's names, which only nn.LSTM's differ from."""
    for name, tensor in net.named_parameters():
        if found := re.fullmatch(r"lstm\.(weight|bias)_(ih|hh)_l(\d)", name):
            name = f"layer{found[3]}.{'input' if found[2] == 'ih' else 'recurrent'}.{found[1]}"
        yield name, tensor


def build(model: str, classes: int, tiny: bool, seq_length: int, layers: int) -> nn.Module:
    if model == "resnet50":
        return ResNet(classes, tiny)
    if model == "transformer":
        return Transformer(classes, tiny, seq_length)
    if model == "lstm":
        return Lstm(classes, tiny)
    if model == "llama":
        return Llama(classes, tiny, seq_length, layers)
    raise ValueError(f"{model} is not defined in PyTorch")


def optimiser_for(net: nn.Module, adamw_rate: float = 3e-4) -> torch.optim.Optimizer:
    if isinstance(net, Llama):
        return torch.optim.AdamW(net.parameters(), lr=adamw_rate, betas=(0.9, 0.95), weight_decay=0.1, fused=True)
    return torch.optim.SGD(net.parameters(), lr=0.01, momentum=0.9, fused=True)
