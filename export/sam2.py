"""The stages of SAM 2. Each takes every size of crop, and whole frames."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from trt_vos.engines.manifest import (
    BATCHED_CROPS,
    MARGIN,
    MAX_BATCH,
    MAX_POINTS,
    OBJECTS,
    TOKEN_SIDE,
    Memory,
    Tensor,
)
from trt_vos.export.stages import Definition
from trt_vos.model.sam2 import MEMORY_WIDTH, POINTER_SPAN, WIDTH, Sam2Network

Range = tuple[int, int, int]  # least, usual, most
GRID = ["rows", "columns"]  # the names of an image's sizes, in tokens
TOKEN_INDICES = Tensor([*GRID], "int32")


def picture(count: int | str, side: int) -> list[int | str]:
    """The shape of `count` pictures with `side` pixels along each token."""
    return [count, "rows", side, "columns", side]


def _integers(*shape: int | str) -> Tensor:
    return Tensor(list(shape), "int32")


def _range(sizes: Sequence[tuple[int, int]], measure: Callable[[int, int], int]) -> Range:
    """The range of some measure of a grid of tokens. The usual grid is the middle one by area."""
    grids = sorted(((x // TOKEN_SIDE, y // TOKEN_SIDE) for x, y in sizes), key=math.prod)
    rows, columns = zip(*grids, strict=True)
    usual = grids[(len(grids) - 1) // 2]
    return measure(min(rows), min(columns)), measure(*usual), measure(max(rows), max(columns))


def grid_ranges(sizes: Sequence[tuple[int, int]]) -> dict[str, Range]:
    return {"rows": _range(sizes, lambda x, _: x), "columns": _range(sizes, lambda _, y: y)}


def definitions(
    network: Sam2Network, sizes: Sequence[tuple[int, int]], memory: Memory, batch: int = MAX_BATCH
) -> dict[str, Definition]:
    def define(
        method: Callable[..., Any], inputs: dict[str, Tensor], outputs: str, **more: Any
    ) -> Definition:
        def function(tensors: Any) -> Any:
            results = method(*(tensors[name] for name in inputs))
            return dict(zip(outputs.split(), results, strict=True))

        return Definition(network, function, inputs, **more)

    grid = grid_ranges(sizes)
    batched = grid | {OBJECTS: (1, 1, batch)}
    tile_cells = network.encoder.tile_cells
    tile_side = 2 * math.isqrt(tile_cells)
    encode = define(
        network.encode,
        {
            "image": Tensor([*picture(OBJECTS, TOKEN_SIDE), 3], "float32"),
            "cells": _integers("cells"),
            "tiles": _integers("tiles", tile_cells),
            "inverse_indices": _integers("cells"),
            "sources": TOKEN_INDICES,
        },
        "coarse middle fine",
        ranges=batched
        | {
            "cells": _range(sizes, lambda x, y: x * y // 4),
            "tiles": _range(sizes, lambda x, y: -(-x // tile_side) * -(-y // tile_side)),
        },
        leading={name: [OBJECTS, *GRID] for name in ("coarse", "middle", "fine")},
        int8_part=network.encoder.rounding_layers(),
    )

    def track(coarse: Any, middle: Any, fine: Any, token_indices: Any, *bank: Any) -> Any:
        recalled = network.recall(coarse, token_indices, *bank)
        return *network.predict(recalled, middle, fine, token_indices), network.for_clicks(recalled)

    pointers = POINTER_SPAN + memory.prompted_frames
    pointer_keys = pointers * WIDTH // MEMORY_WIDTH
    least, usual, most = _range(sizes, lambda x, y: x * y)
    batched_tokens = max(sorted(math.prod(x) // TOKEN_SIDE**2 for x in sizes)[:BATCHED_CROPS])
    # The CPU's graph gets only the filled keys, and a bank starts with one frame's.
    keys = (
        least + pointer_keys,
        memory.room(usual, most) + pointer_keys,
        max(memory.room(most, most), batch * memory.room(batched_tokens, most))
        + batch * pointer_keys,
    )
    bank = {
        "memory": Tensor(["keys", MEMORY_WIDTH], "float"),
        "key_indices": _integers("keys"),
        "key_ages": _integers("keys"),
        "pointer_ages": Tensor([OBJECTS, pointers], "float32"),
        "spans": _integers(OBJECTS, 2),
    }
    propagate = define(
        track,
        encode.outputs | {"token_indices": TOKEN_INDICES} | bank,
        f"logits pointer scores {MARGIN} row_areas column_areas conditioned",
        ranges=batched | {"keys": keys},
        bank_dims=["keys"],
        leading={
            **{name: [OBJECTS] for name in ("pointer", "scores", MARGIN)},
            "logits": picture(OBJECTS, 4),
            "row_areas": [OBJECTS, "rows"],
            "column_areas": [OBJECTS, "columns"],
            "conditioned": [OBJECTS, *GRID],
        },
        int8_part=network.layers,
    )
    memorize = define(
        lambda *x: [network.memorize(*x)],
        {"coarse": encode.outputs["coarse"]}
        | {name: propagate.outputs[name] for name in ("logits", "scores")},
        "memory",
        ranges=batched,
        leading={"memory": [OBJECTS, *GRID]},
        convolution_dims=[OBJECTS, *GRID],
    )
    one_image = {name: Tensor([1, *x.shape[1:]], x.dtype) for name, x in encode.outputs.items()}
    one_image["token_indices"] = TOKEN_INDICES
    reference = define(
        network.reference,
        one_image | {"mask": _integers(*picture(1, TOKEN_SIDE))},
        f"memory pointer {MARGIN}",
        ranges=grid,
        leading={"memory": [1, *GRID]},
        convolution_dims=GRID,
    )
    clicks = {
        "points": Tensor(["points", 2], "float32"),
        "kinds": _integers("points"),
        "hint": Tensor(picture(1, 4), "float"),
        "use_hint": _integers(1),
    }
    click = define(
        network.click,
        one_image | clicks,
        "logits scores",
        ranges=grid | {"points": (2, 3, MAX_POINTS + 3)},  # with a box's corners, and padding
        leading={"logits": picture(4, 4)},
        convolution_dims=GRID,
    )
    return {
        "encode": encode,
        "reference": reference,
        "propagate": propagate,
        "memorize": memorize,
        "click": click,
    }
