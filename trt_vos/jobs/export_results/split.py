"""Which of a data set's frames are for training, and which for validation.

Frames that are close in time are nearly the same picture. If both parts had some, validation would
measure what the model has memorised.
"""

from collections import Counter
from collections.abc import Sequence, Set


def _spare(clips: list[int], classes: Sequence[Set[str]]) -> list[int]:
    """The clips that training can do without, since others have all of their classes."""
    uses = Counter(name for n in clips for name in classes[n])
    return [n for n in clips if classes[n] and all(uses[name] > 1 for name in classes[n])]


def training_counts(lengths: Sequence[int], classes: Sequence[Set[str]], share: float) -> list[int]:
    """How many of each clip's first frames are for training, if a `share` of all is to validate.

    Several clips go whole to one side, and one clip is cut in time. Unless the share is 0 or there
    is one frame, neither side is empty.
    """
    total, counts = sum(lengths), list(lengths)
    clips = [n for n, length in enumerate(lengths) if length]
    if not share or total < 2:
        return counts
    if len(clips) == 1:
        counts[clips[0]] = total - min(max(round(share * total), 1), total - 1)
        return counts
    lacking = share * total
    while len(clips) > 1:
        is_first, spare = sum(counts) == total, _spare(clips, classes)
        candidates = spare or [n for n in clips if not classes[n]] or clips * is_first
        best = min(reversed(candidates), key=lambda n: abs(lacking - lengths[n]), default=None)
        if best is None or (not is_first and abs(lacking - lengths[best]) >= abs(lacking)):
            break
        clips.remove(best)
        counts[best], lacking = 0, lacking - lengths[best]
    return counts
