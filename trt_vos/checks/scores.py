"""DAVIS's measures: J, the region's IoU, and F, the boundary's F-measure."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np
from scipy.spatial import KDTree

from trt_vos.errors import InputError
from trt_vos.runtime.masks.labels import VOID, ids_in
from trt_vos.runtime.media.images import image_files, is_our_png, open_image
from trt_vos.runtime.prompts.mask_reader import MaskReader

_REACH = 0.008  # of the frame's diagonal, within which two boundary pixels match


@dataclass(frozen=True)
class Score:
    sequence: str
    id: int
    j: float
    f: float


def _boundary(mask: np.ndarray) -> np.ndarray:
    """The pixels that differ from their neighbour to the right, below, or between the two."""
    wide = np.pad(mask, (0, 1), "edge")
    return np.argwhere((mask != wide[1:, 1:]) | (mask != wide[:-1, 1:]) | (mask != wide[1:, :-1]))


def j_and_f(found: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    union = np.count_nonzero(found | truth)
    j = np.count_nonzero(found & truth) / union if union else 1.0
    ours, theirs = _boundary(found), _boundary(truth)
    if not (len(ours) and len(theirs)):
        return j, float(len(ours) == len(theirs))
    reach = math.ceil(_REACH * math.hypot(*truth.shape))
    precision, recall = (
        np.mean(KDTree(others).query(points, distance_upper_bound=reach + 1)[0] <= reach)
        for points, others in ((ours, theirs), (theirs, ours))
    )
    return j, float(2 * precision * recall / (precision + recall or 1))


def score_frames(name: str, pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> list[Score]:
    """An object counts from the first frame on which either side shows it."""
    measures: dict[int, list[tuple[float, float]]] = defaultdict(list)
    true_ids: set[int] = set()
    for found, truth in pairs:
        true_ids.update(ids_in(truth))
        for object_id in {*measures, *true_ids, *ids_in(found)}:
            measures[object_id].append(j_and_f(found == object_id, truth == object_id))
    return [
        Score(name, x, *(100 * fmean(column) for column in zip(*measures[x], strict=True)))
        for x in sorted(true_ids)
    ]


def _read_sequence(paths: list[Path]) -> Iterator[np.ndarray]:
    """255 is void if any frame has another id, and otherwise object 1."""
    first = open_image(paths[0])
    reader = MaskReader((first.height, first.width), void=False)

    def read(path: Path) -> np.ndarray:
        image = open_image(path)
        holds_ids = image.mode == "P" or (image.mode == "I;16" and is_our_png(path))
        return np.asarray(image) if holds_ids else reader.read(path)

    has_ids = any(set(ids_in(read(path))) - {VOID} for path in paths)
    for labels in map(read, paths):
        yield np.where(labels == VOID, np.uint8(not has_ids), labels)


def score_folder(
    name: str, found: Path, truth: Path, *, partial: bool, skip_ends: bool
) -> list[Score]:
    ours = {path.stem: path for path in image_files(found)}
    theirs = image_files(truth)
    missing = [path.name for path in theirs if path.stem not in ours]
    if missing and not partial:
        raise InputError(
            f"{found} lacks {len(missing)} of the {len(theirs)} frames in {truth}, first "
            f"{missing[0]}; --partial scores the others"
        )
    theirs = [path for path in theirs if path.stem in ours][
        slice(1, -1) if skip_ends else slice(None)
    ]
    if not theirs:
        raise InputError(
            f"{truth} leaves no frame to score; --all-frames counts the first and last"
        )

    def pairs() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        sides = _read_sequence([ours[path.stem] for path in theirs]), _read_sequence(theirs)
        for path, labels, true_labels in zip(theirs, *sides, strict=True):
            if labels.shape != true_labels.shape:
                raise InputError(f"{ours[path.stem]} and {path} differ in size")
            yield labels, true_labels

    return score_frames(name, pairs())


def _masks_in(folder: Path) -> Path | None:
    return next((x for x in (folder / "masks", folder) if x.is_dir() and image_files(x)), None)


def sequences(folder: Path) -> dict[str, Path]:
    """The folders of masks by name: one clip's, one for each subfolder, or a data set's."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    for inner in ("Annotations", "480p"):
        folder = folder / inner if (folder / inner).is_dir() else folder
    if own := _masks_in(folder):
        return {folder.resolve().name: own}
    children = (x for x in sorted(folder.iterdir()) if x.is_dir() and x.name[0] != ".")
    if not (found := {x.name: masks for x in children if (masks := _masks_in(x))}):
        raise InputError(f"{folder} holds no masks")
    return found


def score_tree(
    found: Path, truth: Path, *, partial: bool = False, skip_ends: bool = True
) -> list[Score]:
    ours, theirs = sequences(found), sequences(truth)
    if len(ours) == len(theirs) == 1:
        ours = dict(zip(theirs, ours.values(), strict=True))
    elif len(ours) == 1:
        ours = {name.removesuffix("-vos"): path for name, path in ours.items()}
    if unknown := sorted(ours.keys() - theirs.keys()):
        raise InputError(f"{truth} has no sequence {unknown[0]}; point --truth at its masks")
    if (missing := sorted(theirs.keys() - ours.keys())) and len(ours) > 1 and not partial:
        raise InputError(f"{found} lacks {', '.join(missing[:5])}; --partial scores the others")
    scores = [
        score
        for name in ours
        for score in score_folder(
            name, ours[name], theirs[name], partial=partial, skip_ends=skip_ends
        )
    ]
    if not scores:
        raise InputError(f"{truth} holds no object on the frames that are scored")
    return scores


def overall(scores: Iterable[Score]) -> dict[str, float]:
    j, f = map(fmean, zip(*((score.j, score.f) for score in scores), strict=True))
    return {"jf": (j + f) / 2, "j": j, "f": f}
