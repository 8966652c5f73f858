"""The stages of SAM 2, and the sizes of window that they take."""

import math
from collections.abc import Callable
from itertools import product
from typing import Any

from trt_vos.engines.manifest import (
    MARGIN,
    MAX_BATCH,
    MAX_POINTS,
    OBJECTS,
    Memory,
    Tensor,
    Windows,
)
from trt_vos.export.stages import Definition, image_input
from trt_vos.model.sam2 import MEMORY_WIDTH, POINTER_SPAN, WIDTH, Sam2Network

# Shares of a side of the frame. At 64 tokens, the regions are whole numbers of Hiera's tiles.
_REGION_SIDES = (28 / 64, 42 / 64, 56 / 64, 1)
_PATCH_SIDES = (22 / 64, 32 / 64, 44 / 64, 1)
_MARGIN, _MEMORY_MARGIN = 7 / 64, 6 / 64
_LEAST_MARGIN = 4  # tokens; the networks need some background at any scale
# Shares of its area. Steps of about 1.4 waste a fifth on average, which widens the margin.
_WINDOW_AREAS = (1 / 8, 3 / 16, 1 / 4, 3 / 8, 1 / 2, 3 / 4, 1)


def whole_frames(rows: int, columns: int) -> Windows:
    side = max(rows, columns)
    return Windows([(rows, columns)], [rows * columns], [(rows, columns)], side, side)


def focus_windows(rows: int, columns: int) -> Windows:
    side = math.sqrt(rows * columns)
    margin, memory_margin = (max(_LEAST_MARGIN, round(side * x)) for x in (_MARGIN, _MEMORY_MARGIN))

    def sides(shares: tuple[float, ...], whole: int) -> list[int]:
        """Even, since the encoder's cells are 2x2 tokens, and with room for both margins."""
        least = min(whole, 2 * margin + 2)
        return [max(least, 2 * round(whole * share / 2)) for share in shares]

    def shapes(shares: tuple[float, ...]) -> list[tuple[int, int]]:
        pairs = set(product(sides(shares, rows), sides(shares, columns)))
        return sorted(pairs, key=lambda x: (math.prod(x), x))

    least = min(rows * columns, (2 * margin + 2) ** 2)
    tokens = {max(least, round(rows * columns * share)) for share in _WINDOW_AREAS}
    return Windows(
        shapes(_REGION_SIDES), sorted(tokens), shapes(_PATCH_SIDES), margin, memory_margin
    )


def _range(sizes: list[int]) -> tuple[int, int, int]:
    return min(sizes), sorted(sizes)[len(sizes) // 2], max(sizes)


def _integers(*shape: int | str) -> Tensor:
    return Tensor(list(shape), "int32")


def definitions(network: Sam2Network, memory: Memory, windows: Windows) -> dict[str, Definition]:
    def define(
        method: Callable[..., Any], inputs: dict[str, Tensor], outputs: str, **more: Any
    ) -> Definition:
        def function(tensors: Any) -> Any:
            results = method(*(tensors[name] for name in inputs))
            return dict(zip(outputs.split(), results, strict=True))

        return Definition(network, function, inputs, **more)

    height, width = network.size
    places, tile_cells = math.prod(network.grid), network.encoder.tile_cells
    tile_side = 2 * math.isqrt(tile_cells)
    tiles = [math.prod(math.ceil(side / tile_side) for side in x) for x in windows.regions]
    region = {
        "cells": _integers("cells"),
        "tiles": _integers("tiles", tile_cells),
        "seats": _integers("cells"),
        "sources": _integers(places),
    }
    encode = define(
        network.encode,
        image_input(height, width) | region,
        "coarse middle fine",
        ranges={
            "cells": _range([math.prod(x) // 4 for x in windows.regions]),
            "tiles": _range(tiles),
        },
    )
    maps = encode.outputs

    def track(coarse: Any, middle: Any, fine: Any, seats: Any, window: Any, *bank: Any) -> Any:
        recalled = network.recall(coarse, window, *bank)
        return *network.predict(recalled, middle, fine, window, seats), network.for_clicks(recalled)

    # A call takes at most a frame's tokens, so that a batch needs no more memory than one object.
    batch = (1, 1, min(MAX_BATCH, places // windows.tokens[0]))
    pointers = POINTER_SPAN + memory.prompted_frames
    pointer_keys = pointers * WIDTH // MEMORY_WIDTH
    # The CPU's graph gets only the filled keys, and a bank starts with one frame's.
    least_keys = windows.tokens[0] + pointer_keys
    usual_keys = memory.frames * _range(windows.tokens)[1] + pointer_keys
    most_keys = memory.frames * places + batch[2] * pointer_keys
    recalled = {
        "seats": _integers(OBJECTS, places),
        "window": _integers(OBJECTS, "tokens"),
        "memory": Tensor(["keys", MEMORY_WIDTH], "float"),
        "key_places": _integers("keys"),
        "key_ages": _integers("keys"),
        "pointer_ages": Tensor([OBJECTS, pointers], "float32"),
        "spans": _integers(OBJECTS, 2),
    }
    by_object = {name: [OBJECTS] for name in ("logits", "pointer", "scores", MARGIN)}
    propagate = define(
        track,
        maps | recalled,
        f"logits pointer scores {MARGIN} covered conditioned",
        ranges={
            OBJECTS: batch,
            "tokens": _range(windows.tokens),
            "keys": (least_keys, usual_keys, most_keys),
        },
        bank_dims=["keys"],
        leading=by_object | {name: [OBJECTS, "tokens"] for name in ("covered", "conditioned")},
    )
    patch = [OBJECTS, "rows", "columns"]
    predicted = {name: propagate.outputs[name] for name in ("logits", "scores")}
    rows, columns = (_range(list(sides)) for sides in zip(*windows.patches, strict=True))
    memorize = define(
        lambda *x: [network.memorize(*x)],
        {"coarse": maps["coarse"], **predicted}
        | {"patch": _integers(*patch), "kept": _integers(*patch)},
        "memory",
        ranges={
            OBJECTS: (1, 1, min(MAX_BATCH, places // math.prod(windows.patches[0]))),
            "rows": rows,
            "columns": columns,
        },
        leading={"memory": patch},
    )
    clicks = {
        "points": Tensor(["points", 2], "float32"),
        "kinds": _integers("points"),
        "hint": Tensor([height // 4, width // 4], "float"),
        "use_hint": _integers(1),
    }
    mask = {"mask": _integers(height, width), "kept": _integers(places)}
    with_box_and_padding = {"points": (2, 3, MAX_POINTS + 3)}
    return {
        "encode": encode,
        "reference": define(network.reference, maps | mask, f"memory pointer {MARGIN}"),
        "propagate": propagate,
        "memorize": memorize,
        "click": define(network.click, maps | clicks, "logits scores", ranges=with_box_and_padding),
    }
