"""SAM 2.1's video path at several input sizes, on the modules of `transformers`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from trt_vos.model.attention import attend_by_window, rotate, take
from trt_vos.model.hiera import CellEncoder
from trt_vos.model.variants import Sam2Variant
from trt_vos.plugins.definitions import memory_attention

WIDTH = 256
MEMORY_WIDTH = 64
POINTER_SPAN = 15
_ABSENT = -1024.0


def create(variant: Sam2Variant) -> nn.Module:
    from transformers import Sam2VideoConfig, Sam2VideoModel

    widths = [variant.width << stage for stage in range(4)]
    backbone = {
        "model_type": "sam2_hiera_det_model",
        "hidden_size": variant.width,
        "embed_dim_per_stage": widths,
        "blocks_per_stage": list(variant.depths),
        "global_attention_blocks": list(variant.global_blocks),
        "num_attention_heads": variant.heads,
        "num_attention_heads_per_stage": [variant.heads << stage for stage in range(4)],
        "window_size_per_stage": list(variant.windows),
        "window_positional_embedding_background_size": [variant.position_side] * 2,
    }
    vision = {"backbone_config": backbone, "backbone_channel_list": widths[::-1]}
    return Sam2VideoModel(Sam2VideoConfig(vision_config=vision, attn_implementation="sdpa"))


def _in_halves(linear: nn.Linear) -> nn.Linear:
    """Reorder the outputs so that each rotary pair is half the width apart.

    Scores are the same when queries and keys are reordered alike, and rotation needs no shuffle.
    """
    order = torch.arange(WIDTH).view(-1, 2).T.flatten()
    result = nn.Linear(linear.in_features, WIDTH)
    result.weight.data, result.bias.data = linear.weight[order], linear.bias[order]
    return result


class _MemoryLayer(nn.Module):
    def __init__(self, layer: Any) -> None:
        super().__init__()
        own, cross = layer.self_attn, layer.cross_attn_image
        self.norm1, self.norm2, self.norm3 = layer.layer_norm1, layer.layer_norm2, layer.layer_norm3
        self.expand, self.contract = layer.linear1, layer.linear2
        self.self_query, self.self_key = _in_halves(own.q_proj), _in_halves(own.k_proj)
        self.self_value, self.self_out = own.v_proj, own.o_proj
        self.query, self.key = _in_halves(cross.q_proj), _in_halves(cross.k_proj)
        self.query.weight.data *= WIDTH**-0.5
        self.query.bias.data *= WIDTH**-0.5
        # Values are a linear map of the 64-wide memory and the weights sum to 1, so the map can
        # follow the attention, merged with the output's.
        self.out = nn.Linear(MEMORY_WIDTH, WIDTH)
        self.out.weight.data = cross.o_proj.weight @ cross.v_proj.weight
        self.out.bias.data = cross.o_proj(cross.v_proj.bias)


def _linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    result = nn.Linear(weight.shape[1], weight.shape[0])
    result.weight.data, result.bias.data = weight.contiguous(), bias
    return result


def _upscaling(convolution: Any) -> nn.Linear:
    """A 2x2 transposed convolution of stride 2, as a map from a token to its four quarters."""
    return _linear(convolution.weight.permute(2, 3, 1, 0).flatten(0, 2), convolution.bias.repeat(4))


def _normed(norm: Any, tokens: Tensor) -> Tensor:
    return functional.layer_norm(tokens, norm.normalized_shape, norm.weight, norm.bias, norm.eps)


def _pictures(tokens: Tensor, token_indices: Tensor) -> Tensor:
    """Logits by token [N, tokens * 16] as maps [N, rows, 4, columns, 4]."""
    pixels = tokens.reshape(-1, *token_indices.shape, 2, 2, 2, 2).permute(0, 1, 3, 5, 2, 4, 6)
    return pixels.reshape(-1, token_indices.shape[0], 4, token_indices.shape[1], 4)


def _plain(pictures: Tensor) -> Tensor:
    """Maps [N, rows, side, columns, side] as [N, 1, height, width]."""
    return pictures.flatten(3).flatten(1, 2)[:, None]


def _take_from_each(tables: Tensor, index: Tensor) -> Tensor:
    """From each object's table [objects, rows, C], the rows that its `index` names."""
    starts = torch.arange(index.shape[0], dtype=index.dtype, device=index.device) * tables.shape[1]
    return take(tables.flatten(0, 1), index + starts.view(-1, *[1] * (index.dim() - 1)))


class Sam2Network(nn.Module):
    """A token is 16x16 pixels. Its index is its number in the image's grid, row by row, after the
    tokens of the earlier `sizes`. So `token_indices` [rows, columns] selects one size's position
    codes.

    Features are [objects, rows, columns, C]: `coarse` with 256 channels, and `middle` with 4 * 64
    and `fine` with 16 * 32, which hold a token's quarters and their quarters. A picture is
    [rows, side, columns, side], which has the memory layout of [height, width].
    """

    cos: Tensor
    sin: Tensor
    image_position: Tensor
    memory_position: Tensor
    decoder_position: Tensor

    @torch.no_grad()
    def __init__(self, sam: Any, sizes: Sequence[tuple[int, int]]) -> None:
        super().__init__()
        self.sam = sam
        self.encoder = CellEncoder(sam.vision_encoder.backbone, sizes)
        self.layers: Any = nn.ModuleList(map(_MemoryLayer, sam.memory_attention.layers))

        grids = [(height // 16, width // 16) for height, width in sizes]
        indices = [torch.from_numpy(np.indices(grid, np.float32)).flatten(1).T for grid in grids]
        y, x = torch.cat(indices).T
        frequencies = 10000 ** -(torch.arange(WIDTH // 4) / (WIDTH // 4))
        angles = torch.cat([x[:, None] * frequencies, y[:, None] * frequencies], 1)
        by_size = zip(indices, grids, strict=True)
        centres = torch.cat([(own + 0.5) / torch.tensor(grid) for own, grid in by_size]).flip(1)

        def sine(encoding: nn.Module) -> Tensor:
            codes = (encoding(torch.Size((1, 1, *grid)), y.device, y.dtype) for grid in grids)
            return torch.cat([code[0].flatten(1).T for code in codes])

        def and_nowhere(table: Tensor) -> Tensor:
            """The index after the last is that of the pointers, which have no position."""
            return functional.pad(table, (0, 0, 0, 1))

        constants = {
            "cos": and_nowhere(angles).cos(),
            "sin": and_nowhere(angles).sin(),
            "image_position": 0.1 * sine(sam.vision_encoder.neck.position_encoding),
            "memory_position": and_nowhere(sine(sam.memory_encoder.position_encoding)),
            "decoder_position": sam.shared_image_embedding(centres),
        }
        for name, value in constants.items():
            self.register_buffer(name, value.contiguous())

        # The decoder narrows the two fine maps straight after the neck widens them.
        convolutions, decoder = sam.vision_encoder.neck.convs, sam.mask_decoder
        neck = [_linear(x.weight.flatten(1), x.bias) for x in reversed(convolutions)]
        for number, narrow in enumerate((decoder.conv_s0, decoder.conv_s1)):
            weight, wide = narrow.weight.flatten(1), neck[number]
            neck[number] = _linear(weight @ wide.weight, weight @ wide.bias + narrow.bias)
        self.neck = nn.ModuleList(neck)
        self.upscale = nn.ModuleList(
            map(_upscaling, (decoder.upscale_conv1, decoder.upscale_conv2))
        )

    def encode(
        self, image: Tensor, cells: Tensor, tiles: Tensor, inverse_indices: Tensor, sources: Tensor
    ) -> tuple[Tensor, ...]:
        """The features. `sources` [rows, columns] puts the cells' tokens back in rows."""
        maps = zip(self.neck, self.encoder(image, cells, tiles, inverse_indices), strict=True)
        fine, middle, coarse, coarsest = (neck(tokens) for neck, tokens in maps)
        return tuple(
            take(x.reshape(x.shape[0], -1, x.shape[2] * x.shape[3] // 4), sources, 1)
            for x in (coarse + coarsest, middle, fine)
        )

    def _rotate(self, tokens: Tensor, token_indices: Tensor) -> Tensor:
        return rotate(tokens.flatten(0, -2), token_indices.flatten(), self.cos, self.sin).view_as(
            tokens
        )

    def _age_codes(self, pointer_ages: Tensor) -> Tensor:
        periods = 10000 ** (np.arange(WIDTH // 2) // 2 * 4 / WIDTH) * POINTER_SPAN
        angles = pointer_ages.reshape(-1, 1) / pointer_ages.new_tensor(periods)
        code = torch.cat([angles.sin(), angles.cos()], 1)
        # The checkpoint keeps the code of prompted frames last.
        of_frames = self.sam.memory_temporal_positional_encoding[:, 0, 0].roll(1, 0)
        return torch.cat([of_frames, self.sam.temporal_positional_encoding_projection_layer(code)])

    def recall(
        self, coarse: Tensor, token_indices: Tensor, memory: Tensor, key_indices: Tensor,
        key_ages: Tensor, pointer_ages: Tensor, spans: Tensor,
    ) -> Tensor:  # fmt: skip
        """Each object's `coarse` features, conditioned on its span of `memory` [keys, 64].

        A key's age is 0 if its frame was prompted, or else 1 to 6. From 7 on it names an element of
        `pointer_ages`: a pointer is four keys.
        """
        tokens = (coarse + take(self.image_position, token_indices)).flatten(1, 2)
        token_indices = token_indices.flatten().expand(tokens.shape[0], -1)
        placed = memory + take(self.memory_position, key_indices)
        placed = placed + take(self._age_codes(pointer_ages), key_ages)
        for layer in self.layers:
            normed = layer.norm1(tokens)
            query, key = (
                self._rotate(x(normed), token_indices) for x in (layer.self_query, layer.self_key)
            )
            tokens = tokens + layer.self_out(attend_by_window(query, key, layer.self_value(normed)))
            query = self._rotate(layer.query(layer.norm2(tokens)), token_indices)
            keys = self._rotate(layer.key(placed), key_indices)
            seen = memory_attention(query[:, :, None], keys[:, None], memory[:, None], spans)
            tokens = tokens + layer.out(seen.flatten(2))
            tokens = tokens + layer.contract(layer.expand(layer.norm3(tokens)).relu())
        return self.sam.memory_attention.layer_norm(tokens).view_as(coarse)

    def _decode(
        self, image: Tensor, middle: Tensor, fine: Tensor, token_indices: Tensor,
        points: Tensor | None = None,
    ) -> tuple[Tensor, ...]:  # fmt: skip
        """For each object: its pixels' features [tokens * 16, 32], the four masks' filters over
        them, those masks' predicted IoUs and tokens, and the presence logit.
        """
        decoder = self.sam.mask_decoder
        if points is None:
            points = self.sam.prompt_encoder.not_a_point_embed.weight.expand(2, -1)
        own = (decoder.obj_score_token, decoder.iou_token, decoder.mask_tokens)
        prompts = torch.cat([*(x.weight for x in own), points]).expand(image.shape[0], 1, -1, -1)
        image, middle, fine = (x.flatten(1, 2) for x in (image, middle, fine))
        tokens, image = prompts, image[:, None]
        position = take(self.decoder_position, token_indices.flatten())[None, None]
        transformer = decoder.transformer
        for layer in transformer.layers:
            tokens, image, _ = layer(tokens, image, prompts, position, None)
        seen, _ = transformer.final_attn_token_to_image(tokens + prompts, image + position, image)
        tokens = transformer.layer_norm_final_attn(tokens + seen)[:, 0]
        quarters = (self.upscale[0](image[:, 0]) + middle).unflatten(2, (4, -1))
        quarters = functional.gelu(_normed(decoder.upscale_layer_norm, quarters))
        pixels = functional.gelu(self.upscale[1](quarters).flatten(2) + fine)
        heads = enumerate(decoder.output_hypernetworks_mlps, 2)
        filters = torch.stack([head(tokens[:, n]) for n, head in heads], 1)
        quality = decoder.iou_prediction_head(tokens[:, 1])
        presence = decoder.pred_obj_score_head(tokens[:, 0])
        pixels = pixels.unflatten(2, (16, -1)).flatten(1, 2)
        return pixels, filters, quality, tokens[:, 2:6], presence

    def _choose(self, *features: Tensor) -> tuple[Tensor, ...]:
        """For each object: logits [tokens * 16], its pointer, the presence logit and predicted
        IoU, and how nearly another of the three masks, or none, was chosen.
        """
        pixels, filters, quality, tokens, presence = self._decode(*features)
        quality = quality[:, 1:]
        best, top = quality.argmax(1).int() + 1, quality.amax(1, keepdim=True)
        runner_up = quality.sum(1, keepdim=True) - top - quality.amin(1, keepdim=True)
        margin = torch.minimum(top - runner_up, presence.abs() / 10)
        pointer = self.sam.object_pointer_proj(_take_from_each(tokens, best))
        pointer = torch.where(presence > 0, pointer, self.sam.no_object_pointer)
        logits = (pixels @ _take_from_each(filters, best)[:, :, None])[:, :, 0]
        logits = torch.where(presence > 0, logits, _ABSENT)
        return logits, pointer, torch.cat([presence, top], 1), margin

    def _unprompted(self) -> Tensor:
        return self.sam.prompt_encoder.no_mask_embed.weight[0]

    def predict(
        self, recalled: Tensor, middle: Tensor, fine: Tensor, token_indices: Tensor
    ) -> tuple[Tensor, ...]:
        """As `_choose`, with the logits as pictures, and the mask's area in each row and column."""
        logits, *choice = self._choose(recalled + self._unprompted(), middle, fine, token_indices)
        logits = _pictures(logits, token_indices)
        mask = (logits > 0).float()
        return logits, *choice, mask.sum((3, 4)).int(), mask.sum((1, 2)).int()

    def for_clicks(self, recalled: Tensor) -> Tensor:
        """Recalled tokens as the `coarse` input of `click`, which adds the code for no memory."""
        return recalled - self.sam.no_memory_embedding[0]

    def _remember(self, coarse: Tensor, probabilities: Tensor) -> Tensor:
        encoder = self.sam.memory_encoder
        tokens = encoder.feature_projection(coarse.permute(0, 3, 1, 2))
        tokens = tokens + encoder.mask_downsampler(probabilities * 20 - 10)
        return encoder.projection(encoder.memory_fuser(tokens)).permute(0, 2, 3, 1)

    def memorize(self, coarse: Tensor, logits: Tensor, scores: Tensor) -> Tensor:
        """The memory [objects, rows, columns, 64] of each object's predicted mask."""
        mask = functional.interpolate(_plain(logits), scale_factor=4, mode="bilinear").sigmoid()
        occlusion = self.sam.occlusion_spatial_embedding_parameter
        hidden = torch.where(scores[:, :1] > 0, 0.0, occlusion)[:, None, None]
        return self._remember(coarse, mask) + hidden

    def _dense_prompt(self, logits: Tensor) -> Tensor:
        return self.sam.prompt_encoder.mask_embed(logits).permute(0, 2, 3, 1)

    def reference(
        self, coarse: Tensor, middle: Tensor, fine: Tensor, token_indices: Tensor, mask: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The memory, pointer and margin of a given mask, which must not be empty."""
        mask = _plain(mask.float())
        image = coarse + self._dense_prompt(self.sam.mask_downsample(mask))
        _, pointer, _, margin = self._choose(image, middle, fine, token_indices)
        return self._remember(coarse, mask), pointer, margin

    def click(
        self, coarse: Tensor, middle: Tensor, fine: Tensor, token_indices: Tensor, points: Tensor,
        kinds: Tensor, hint: Tensor, use_hint: Tensor,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        """Four candidate masks and their predicted IoUs.

        `points` [N, 2] are x and y from 0 to 1. `kinds` are 0 outside, 1 inside, 2 and 3 a box's
        corners, 4 padding. `hint` holds the logits of a mask to refine.
        """
        prompts = self.sam.prompt_encoder
        table = torch.cat([prompts.point_embed.weight, prompts.not_a_point_embed.weight])
        placed = torch.where(kinds[:, None] < 4, prompts.shared_embedding(points), 0.0)
        dense = torch.where(use_hint > 0, self._dense_prompt(_plain(hint)), self._unprompted())
        image = coarse + self.sam.no_memory_embedding[0] + dense
        asked = placed + take(table, kinds)
        pixels, filters, quality, *_ = self._decode(image, middle, fine, token_indices, asked)
        return _pictures(filters[0] @ pixels[0].T, token_indices), quality[0]
