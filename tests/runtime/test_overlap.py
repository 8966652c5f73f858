"""The rule for contested pixels, and sets of frames."""

from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from trt_vos.runtime.inference.grid import Rect
from trt_vos.runtime.masks.logits import Logits
from trt_vos.runtime.masks.object_mask import ObjectMask
from trt_vos.runtime.masks.overlap import label_map
from trt_vos.runtime.masks.packed import PackedMask
from trt_vos.runtime.propagation import ranges

SIZE = (4, 20)


def bar(left, right, logit=None):
    """With no logit, it is prompted."""
    mask = np.zeros(SIZE, bool)
    mask[:, left:right] = True
    logits = logit and Logits.of(np.full((2, 2), logit), Rect.whole(SIZE), False)
    return ObjectMask(PackedMask.of(mask), is_prompted=not logit, logits=logits)


def row(*bars):
    return "".join(map(str, label_map(SIZE, dict(enumerate(bars, 1)))[0, :10]))


def test_a_contested_pixel_goes_to_the_part_the_prompt_or_the_higher_logit():
    assert row(bar(0, 9, 9), bar(2, 5, 1)) == row(bar(0, 9), bar(2, 5, 1)) == "1122211110"
    assert row(bar(0, 9, 9), replace(bar(2, 5, 1), confidence=0.2)) == "1111111110"
    assert row(bar(0, 7, 9), bar(5, 10, 1)) == row(bar(0, 7), bar(5, 10, 9)) == "1111111222"
    assert row(bar(0, 7, 1), bar(5, 10, 9)) == row(bar(0, 7), bar(5, 10)) == "1111122222"


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(-2, 4))))
def test_ranges_hold_the_frames_that_a_set_would(steps):
    found, expected = [], set()
    for first, more in steps:
        if more < 0:
            ranges.exclude(found, first)
            expected.discard(first)
        else:
            ranges.include(found, first, first + more)
            expected |= {*range(first, first + more + 1)}
    assert found == ranges.joined((x, x) for x in expected)
    assert {x for x in range(-1, 26) if ranges.holds(found, x)} == expected
