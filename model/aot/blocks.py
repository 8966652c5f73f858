"""The long- and short-term transformer blocks of AOT, pyramid AOT and DeAOT."""

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, silu

from trt_vos.model.aot.layers import (
    WIDTH,
    LocalAttention,
    Recall,
    depthwise,
    sine_position,
    to_map,
    to_tokens,
)
from trt_vos.model.attention import attend


class Block(nn.Module):
    dilation = 1

    def fuse(self, key: Tensor, value: Tensor, identity: Tensor) -> tuple[Tensor, Tensor]:
        """The frame's key and value as memory stores them, given its identity embedding."""
        raise NotImplementedError

    def long_term(self, tokens: Tensor) -> Tensor:
        """The part of a frame's memory that joins the bank: [tokens, C]."""
        return tokens[:: self.dilation, :: self.dilation].flatten(0, 1)


class _TransformerBlock(Block):
    def __init__(self, self_heads: int, memory_heads: int, dilation: int) -> None:
        super().__init__()
        self.self_heads, self.memory_heads, self.dilation = self_heads, memory_heads, dilation
        self.norm1, self.norm2, self.norm3 = (nn.LayerNorm(WIDTH) for _ in range(3))
        self.self_query, self.self_key, self.self_value = (
            nn.Linear(WIDTH, WIDTH) for _ in range(3)
        )
        self.self_out, self.long_out, self.short_out = (nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.local = LocalAttention(memory_heads, WIDTH, WIDTH)
        self.expand = nn.Linear(WIDTH, 4 * WIDTH)
        self.expanded_norm = nn.GroupNorm(32, 4 * WIDTH)
        self.expanded_conv = depthwise(4 * WIDTH)
        self.contract = nn.Linear(4 * WIDTH, WIDTH)

    def query_and_value(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def forward(self, tokens: Tensor, recall: Recall) -> Tensor:
        normed = self.norm1(tokens)
        placed = normed + sine_position(tokens)
        # Every n-th token of the flattened grid, which at odd widths is a chequerboard.
        key, value = (x.flatten(0, 1)[:: self.dilation] for x in (placed, normed))
        seen = attend(
            self.self_query(placed), self.self_key(key), self.self_value(value), self.self_heads
        )
        tokens = tokens + self.self_out(seen)

        query, value = self.query_and_value(self.norm2(tokens))
        memory = recall(query, value)
        long = attend(query, memory.long_key, memory.long_value, self.memory_heads, memory.filled)
        short = self.local(query, memory.short_key, memory.short_value)
        tokens = tokens + self.long_out(long) + self.short_out(short)

        hidden = gelu(self.expanded_norm(to_map(self.expand(self.norm3(tokens)))))
        return tokens + self.contract(to_tokens(self.expanded_conv(hidden)))


class AotBlock(_TransformerBlock):
    def __init__(self) -> None:
        super().__init__(self_heads=8, memory_heads=8, dilation=1)
        self.query = nn.Linear(WIDTH, WIDTH)
        self.value = nn.Linear(WIDTH, WIDTH)

    def query_and_value(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        return self.query(tokens), tokens

    def fuse(self, key: Tensor, value: Tensor, identity: Tensor) -> tuple[Tensor, Tensor]:
        return key, self.value(value + identity)


class PyramidBlock(_TransformerBlock):
    def __init__(self, self_heads: int, dilation: int) -> None:
        super().__init__(self_heads, memory_heads=1, dilation=dilation)
        self.query_value = nn.Linear(WIDTH, 2 * WIDTH)
        self.identity = nn.Linear(WIDTH, 1 + WIDTH)

    def query_and_value(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        both = self.query_value(tokens)
        return both[..., :WIDTH], both[..., WIDTH:]

    def fuse(self, key: Tensor, value: Tensor, identity: Tensor) -> tuple[Tensor, Tensor]:
        identity = self.identity(identity)
        return key * (1 + identity[..., :1].tanh()), value + identity[..., 1:]


def _mixed(tokens: Tensor, conv: nn.Module) -> Tensor:
    return to_tokens(conv(to_map(tokens)))


class GatedBlock(Block):
    """DeAOT's block. Tokens hold a visual half, then an identity half that the first one adds."""

    def __init__(self, first: bool) -> None:
        super().__init__()
        self.first = first
        self.norm1, self.norm2, self.identity_norm2 = (nn.LayerNorm(WIDTH) for _ in range(3))
        self.query_value = nn.Linear(WIDTH, WIDTH // 2 + 2 * WIDTH)
        self.gate = nn.Linear(WIDTH, 2 * WIDTH)
        self.identity_value = nn.Linear(WIDTH if first else 2 * WIDTH, 2 * WIDTH)
        if not first:
            self.identity_norm1 = nn.LayerNorm(WIDTH)
            self.identity_gate = nn.Linear(WIDTH, 2 * WIDTH)
        self.local = LocalAttention(1, WIDTH // 2, None)
        self.long_mix, self.short_mix, self.self_mix = (depthwise(4 * WIDTH) for _ in range(3))
        self.long_out, self.short_out, self.self_out = (
            nn.Linear(4 * WIDTH, 2 * WIDTH) for _ in range(3)
        )
        self.self_query = nn.Linear(2 * WIDTH, WIDTH // 2)
        self.self_value1, self.self_value2, self.self_gate1, self.self_gate2 = (
            nn.Linear(WIDTH, 2 * WIDTH) for _ in range(4)
        )

    def fuse(self, key: Tensor, value: Tensor, identity: Tensor) -> tuple[Tensor, Tensor]:
        if not self.first:
            identity = torch.cat([value[..., 2 * WIDTH :], identity], -1)
        return key, torch.cat([value[..., : 2 * WIDTH], silu(self.identity_value(identity))], -1)

    def forward(self, tokens: Tensor, recall: Recall) -> Tensor:
        visual = self.norm1(tokens[..., :WIDTH])
        both = self.query_value(visual)
        query, value = both[..., : WIDTH // 2], silu(both[..., WIDTH // 2 :])
        gate = silu(self.gate(visual))
        if self.first:
            gate = nn.functional.pad(gate, (0, 2 * WIDTH), value=1.0)
            tokens = nn.functional.pad(tokens, (0, WIDTH))
        else:
            identity = self.identity_norm1(tokens[..., WIDTH:])
            gate = torch.cat([gate, silu(self.identity_gate(identity))], -1)
            value = torch.cat([value, identity], -1)

        memory = recall(query, value)
        long = attend(query, memory.long_key, memory.long_value, filled=memory.filled)
        short = self.local(query, memory.short_key, memory.short_value)
        tokens = tokens + self.long_out(_mixed(long * gate, self.long_mix))
        tokens = tokens + self.short_out(_mixed(short * gate, self.short_mix))

        visual, identity = self.norm2(tokens[..., :WIDTH]), self.identity_norm2(tokens[..., WIDTH:])
        query = self.self_query(torch.cat([visual, identity], -1))
        value = silu(torch.cat([self.self_value1(visual), self.self_value2(identity)], -1))
        gate = silu(torch.cat([self.self_gate1(visual), self.self_gate2(identity)], -1))
        return tokens + self.self_out(_mixed(attend(query, query, value) * gate, self.self_mix))
