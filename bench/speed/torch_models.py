"""The models of models/nets, written from torch.nn alone.

The benchmark races these, and the tests' reference values are made from them. So each is written the way that runs
fastest in PyTorch, and is known to compute what gpuaccept does.
"""

import math
import re
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

Sizes = dict[str, int]  # by the names that --shape takes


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


def attend(query: Tensor, key: Tensor, value: Tensor, turns: Tensor) -> Tensor:
    """Each of the three is [batch, position, head, width]."""
    parts = (part.transpose(1, 2) for part in (turned(query, turns), turned(key, turns), value))
    return functional.scaled_dot_product_attention(*parts, is_causal=True, enable_gqa=True).transpose(1, 2).flatten(2)


class LlamaLayer(nn.Module):
    def __init__(self, sizes: Sizes, head_width: int) -> None:
        super().__init__()
        width, hidden = sizes["width"], sizes["hidden"]
        self.heads = [sizes["heads"], sizes["kv_heads"], sizes["kv_heads"]]
        self.norm1, self.norm2 = nn.RMSNorm(width, eps=1e-5), nn.RMSNorm(width, eps=1e-5)
        self.qkv = nn.Linear(width, sum(self.heads) * head_width, bias=False)
        self.project = nn.Linear(width, width, bias=False)
        self.expand, self.contract = nn.Linear(width, 2 * hidden, bias=False), nn.Linear(hidden, width, bias=False)

    def forward(self, x: Tensor, turns: Tensor) -> Tensor:
        query, key, value = self.qkv(self.norm1(x)).unflatten(-1, (sum(self.heads), -1)).split(self.heads, 2)
        x = x + self.project(attend(query, key, value, turns))
        gate, up = self.expand(self.norm2(x)).chunk(2, -1)
        return x + self.contract(functional.silu(gate) * up)


class ExpertLinear(nn.Module):
    """Takes [expert, row, inputs] to [expert, row, outputs]."""

    def __init__(self, experts: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(experts, outputs, inputs).uniform_(-1, 1) / inputs**0.5)

    def forward(self, rows: Tensor) -> Tensor:
        return torch.bmm(self.weight, rows.mT).mT  # this way round, the weight's gradient needs no transposing copy


class QwenLayer(nn.Module):
    """Each expert has a fixed number of rows, so torch.compile sees no size that depends on the data."""

    def __init__(self, sizes: Sizes, head_width: int) -> None:
        super().__init__()
        width, hidden, self.experts, self.top_k = (sizes[name] for name in ("width", "hidden", "experts", "top_k"))
        self.heads = [sizes["heads"], sizes["kv_heads"], sizes["kv_heads"]]
        self.norm1, self.norm2 = nn.RMSNorm(width, eps=1e-5), nn.RMSNorm(width, eps=1e-5)
        self.query_norm, self.key_norm = nn.RMSNorm(head_width, eps=1e-5), nn.RMSNorm(head_width, eps=1e-5)
        self.qkv = nn.Linear(width, sum(self.heads) * head_width, bias=False)
        self.project = nn.Linear(sizes["heads"] * head_width, width, bias=False)
        self.router = nn.Linear(width, self.experts, bias=False)
        self.expand = ExpertLinear(self.experts, width, 2 * hidden)
        self.contract = ExpertLinear(self.experts, hidden, width)

    def mixture(self, tokens: Tensor) -> Tensor:
        """Of [token, width]. An expert that is full drops the later tokens."""
        capacity = 16 * math.ceil(min(len(tokens), 9 * len(tokens) * self.top_k / (8 * self.experts)) / 16)
        shares, chosen = self.router(tokens).softmax(-1).topk(self.top_k)
        shares = shares / shares.sum(-1, keepdim=True)
        loads = torch.zeros(len(tokens), self.experts, dtype=torch.int64, device=tokens.device).scatter_(1, chosen, 1)
        places = loads.cumsum(0).gather(1, chosen) - 1
        spare_row = self.experts * capacity  # where dropped choices go
        row_of_choice = torch.where(places < capacity, chosen * capacity + places, spare_row).flatten()
        choice_numbers = torch.arange(len(row_of_choice), device=tokens.device)
        token_of_row = chosen.new_zeros(spare_row + 1).scatter_(0, row_of_choice, choice_numbers // self.top_k)[:-1]
        share_of_row = shares.new_zeros(spare_row + 1).scatter(0, row_of_choice, shares.flatten())[:-1]

        gate, up = self.expand(tokens.index_select(0, token_of_row).unflatten(0, (self.experts, -1))).chunk(2, -1)
        results = self.contract(functional.silu(gate) * up).flatten(0, 1) * share_of_row[:, None]
        return results.new_zeros(tokens.shape).index_add_(0, token_of_row, results)

    def forward(self, x: Tensor, turns: Tensor) -> Tensor:
        query, key, value = self.qkv(self.norm1(x)).unflatten(-1, (sum(self.heads), -1)).split(self.heads, 2)
        x = x + self.project(attend(self.query_norm(query), self.key_norm(key), value, turns))
        by_position = self.norm2(x).transpose(0, 1)  # the order in which gpuaccept's experts take their tokens
        return x + self.mixture(by_position.flatten(0, 1)).view_as(by_position).transpose(0, 1)


class Decoder(nn.Module):
    """Llama, or with experts Qwen3. Takes tokens of [batch, position] to logits of [batch x position, classes]."""

    def __init__(self, classes: int, tiny: bool, seq_length: int, sizes: Sizes) -> None:
        super().__init__()
        width, has_experts = sizes["width"], "experts" in sizes
        head_width = (16 if tiny else 128) if has_experts else width // sizes["heads"]
        self.embedding = nn.Embedding(classes, width)
        frequencies = 500000 ** (-torch.arange(0, head_width, 2) / head_width)
        angles = torch.arange(seq_length)[:, None, None] * frequencies
        self.register_buffer("turns", torch.stack([angles.cos(), angles.sin()]))
        self.layers = [(QwenLayer if has_experts else LlamaLayer)(sizes, head_width) for _ in range(sizes["layers"])]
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


def build(model: str, classes: int, tiny: bool, seq_length: int, sizes: Sizes) -> nn.Module:
    if model == "resnet50":
        return ResNet(classes, tiny)
    if model == "transformer":
        return Transformer(classes, tiny, seq_length)
    if model == "lstm":
        return Lstm(classes, tiny)
    if model in ("llama", "llama-70b", "qwen3-30b"):
        return Decoder(classes, tiny, seq_length, sizes)
    raise ValueError(f"{model} is not defined in PyTorch")


def optimiser_for(net: nn.Module, adamw_rate: float = 3e-4) -> torch.optim.Optimizer:
    if isinstance(net, Decoder):
        return torch.optim.AdamW(net.parameters(), lr=adamw_rate, betas=(0.9, 0.95), weight_decay=0.1, fused=True)
    return torch.optim.SGD(net.parameters(), lr=0.01, momentum=0.9, fused=True)
