"""SDXL's unet in PyTorch, with the export's parameter names and its guidance step around it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Config:
    channels: tuple[int, ...] = (320, 640, 1280)
    # Transformer blocks after each residual block, by level.
    depths: tuple[int, ...] = (0, 2, 10)
    blocks: int = 2
    head: int = 64
    groups: int = 32
    side: int = 128
    tokens: int = 64
    context: int = 2048
    pooled: int = 1280
    id_width: int = 256


FULL = Config()
SMALL = Config((32, 64), (0, 1), 1, 32, 8, side=32, tokens=7, context=48, pooled=32, id_width=8)


def example_inputs(torch: Any, config: Config) -> tuple[Any, ...]:
    """The latent, the timestep, the prompt, the pooled prompt, the image's sizes, the guidance."""
    return (
        torch.randn(1, 4, config.side, config.side).half(),
        torch.tensor([601]),
        torch.randn(2, config.tokens, config.context).half(),
        torch.randn(2, config.pooled).half(),
        torch.tensor([[1024, 1024, 0, 0, 1024, 1024]] * 2).half(),
        torch.tensor([2.0]).half(),
    )


class Unet:
    def __init__(
        self, torch: Any, config: Config, weight: Callable[[str, Sequence[int]], Any]
    ) -> None:
        self.torch, self.f, self.config, self.weight = torch, torch.nn.functional, config, weight

    def apply_weights(
        self, name: str, x: Any, weight: Any, bias: Any, apply: Callable[..., Any]
    ) -> Any:
        return apply(x, weight, bias)

    def linear(self, name: str, x: Any, width: int, bias: bool = True) -> Any:
        weight = self.weight(f"{name}.weight", (width, x.shape[-1]))
        offset = self.weight(f"{name}.bias", (width,)) if bias else None
        return self.apply_weights(name, x, weight, offset, self.f.linear)

    def conv(self, name: str, x: Any, width: int, taps: int = 3, stride: int = 1) -> Any:
        weight = self.weight(f"{name}.weight", (width, x.shape[1], taps, taps))
        bias = self.weight(f"{name}.bias", (width,))
        return self.apply_weights(
            name, x, weight, bias, lambda *a: self.f.conv2d(*a, stride, taps // 2)
        )

    def affine(self, name: str, width: int) -> list[Any]:
        return [self.weight(f"{name}.{part}", (width,)) for part in ("weight", "bias")]

    def group_norm(self, name: str, x: Any, epsilon: float = 1e-5) -> Any:
        return self.f.group_norm(x, self.config.groups, *self.affine(name, x.shape[1]), epsilon)

    def layer_norm(self, name: str, x: Any) -> Any:
        return self.f.layer_norm(x, x.shape[-1:], *self.affine(name, x.shape[-1]))

    def waves(self, values: Any, width: int) -> Any:
        steps = self.torch.arange(width // 2, dtype=self.torch.float32, device=values.device)
        angles = values[:, None].float() * (-math.log(10000) * steps / (width // 2)).exp()
        return self.torch.cat([angles.cos(), angles.sin()], -1)

    def embed(self, name: str, x: Any) -> Any:
        width = 4 * self.config.channels[0]
        hidden = self.f.silu(self.linear(f"{name}.linear_1", x, width))
        return self.linear(f"{name}.linear_2", hidden, width)

    def residual(self, name: str, x: Any, time: Any, width: int) -> Any:
        h = self.conv(f"{name}.conv1", self.f.silu(self.group_norm(f"{name}.norm1", x)), width)
        h = h + self.linear(f"{name}.time_emb_proj", self.f.silu(time), width)[:, :, None, None]
        h = self.conv(f"{name}.conv2", self.f.silu(self.group_norm(f"{name}.norm2", h)), width)
        return (x if x.shape[1] == width else self.conv(f"{name}.conv_shortcut", x, width, 1)) + h

    def attend(self, name: str, x: Any, context: Any) -> Any:
        width = x.shape[-1]
        heads = [
            self.linear(f"{name}.to_{part}", source, width, bias=False)
            .unflatten(-1, (-1, self.config.head))
            .transpose(1, 2)
            for part, source in (("q", x), ("k", context), ("v", context))
        ]
        mixed = self.f.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        return self.linear(f"{name}.to_out.0", mixed, width)

    def transformer(self, name: str, image: Any, context: Any, depth: int) -> Any:
        if depth == 0:
            return image
        width = image.shape[1]
        x = self.group_norm(f"{name}.norm", image, 1e-6).permute(0, 2, 3, 1).flatten(1, 2)
        x = self.linear(f"{name}.proj_in", x.contiguous(), width)
        for block in (f"{name}.transformer_blocks.{i}" for i in range(depth)):
            normed = self.layer_norm(f"{block}.norm1", x)
            x = self.attend(f"{block}.attn1", normed, normed) + x
            x = self.attend(f"{block}.attn2", self.layer_norm(f"{block}.norm2", x), context) + x
            normed = self.layer_norm(f"{block}.norm3", x)
            value, gate = self.linear(f"{block}.ff.net.0.proj", normed, 8 * width).chunk(2, -1)
            x = self.linear(f"{block}.ff.net.2", value * self.f.gelu(gate), width) + x
        x = self.linear(f"{name}.proj_out", x, width).unflatten(1, image.shape[2:])
        return image + x.permute(0, 3, 1, 2)

    def noise(self, x: Any, time: Any, context: Any) -> Any:
        levels = list(enumerate(zip(self.config.channels, self.config.depths, strict=True)))
        skips = [x := self.conv("unet.conv_in", x, self.config.channels[0])]
        for level, (width, depth) in levels:
            name = f"unet.down_blocks.{level}"
            for i in range(self.config.blocks):
                x = self.residual(f"{name}.resnets.{i}", x, time, width)
                skips.append(x := self.transformer(f"{name}.attentions.{i}", x, context, depth))
            if level < len(levels) - 1:
                skips.append(x := self.conv(f"{name}.downsamplers.0.conv", x, width, stride=2))
        x = self.residual("unet.mid_block.resnets.0", x, time, width)
        x = self.transformer("unet.mid_block.attentions.0", x, context, depth)
        x = self.residual("unet.mid_block.resnets.1", x, time, width)
        for level, (width, depth) in reversed(levels):
            name = f"unet.up_blocks.{len(levels) - 1 - level}"
            for i in range(self.config.blocks + 1):
                joined = self.torch.cat([x, skips.pop()], 1)
                x = self.residual(f"{name}.resnets.{i}", joined, time, width)
                x = self.transformer(f"{name}.attentions.{i}", x, context, depth)
            if level > 0:
                larger = self.f.interpolate(x, scale_factor=2.0)
                x = self.conv(f"{name}.upsamplers.0.conv", larger, width)
        return self.conv("unet.conv_out", self.f.silu(self.group_norm("unet.conv_norm_out", x)), 4)

    def step(
        self, latent: Any, timestep: Any, prompt: Any, pooled: Any, sizes: Any, guidance: Any
    ) -> Any:
        steps = self.waves(timestep.expand(2), self.config.channels[0]).to(latent.dtype)
        extra = self.waves(sizes.flatten(), self.config.id_width).reshape(2, -1).to(latent.dtype)
        time = self.embed("unet.time_embedding", steps)
        time = time + self.embed("unet.add_embedding", self.torch.cat([pooled, extra], -1))
        plain, prompted = self.noise(self.torch.cat([latent] * 2), time, prompt).chunk(2)
        return plain + guidance * (prompted - plain)
