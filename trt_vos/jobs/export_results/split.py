"""Which of a data set's frames are for training, and which for validation.

Frames that are close in time are nearly the same picture. If both parts had some, validation would
measure what the model has memorised.
"""

from collections.abc import Sequence


def training_counts(lengths: Sequence[int], share: float) -> list[int]:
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
        best = min(reversed(clips), key=lambda n: abs(lacking - lengths[n]))
        if sum(counts) < total and abs(lacking - lengths[best]) >= abs(lacking):
            break
        clips.remove(best)
        counts[best], lacking = 0, lacking - lengths[best]
    return counts
