"""What a blurred video conceals, and the results that must not be made into one."""

from collections.abc import Iterator
from contextlib import closing

from trt_vos.errors import InputError
from trt_vos.jobs.export_results.options import ExportedClip, ExportOptions
from trt_vos.runtime.media.writers.concealing import Region


def _nothing_to_blur(clip: ExportedClip) -> InputError:
    return InputError(
        f"there is nothing to blur: no object shows on any frame of {clip.result.folder}; "
        f"`trt-vos studio {clip.result.folder}` lets you mark one"
    )


def _source_goes_on(clip: ExportedClip) -> bool:
    """Whether a source other than the one that was tracked is longer than that."""
    source, stop = clip.source, clip.result.frames.stop
    if source.fingerprint == clip.result.record.fingerprints.get("video"):
        return False
    with closing(source.frames(stop, stop)) as frames:
        return any(x.index == stop for x in frames)


def check_can_blur(clip: ExportedClip) -> None:
    """A blurred video stands for its whole source, so it may leave out no frame."""
    result, count = clip.result, clip.source.count
    is_broken = result.record.problem and count and count > result.frames.stop
    if is_broken or not clip.is_whole or _source_goes_on(clip):
        remedy = result.record.problem or "track the whole clip, or cut it before you track it"
        raise InputError(
            f"{result.folder} has only {len(result.frames)} of its source's "
            f"{f'{count} ' if count else ''}frames; {remedy}"
        )
    if not clip.objects:
        raise _nothing_to_blur(clip)


def blurred_regions(options: ExportOptions, clip: ExportedClip) -> Iterator[list[Region]]:
    """Each frame's regions. If no frame had any, it raises after the last."""
    has_any = False
    for frame in clip.frames():
        boxes, shown = frame.metadata.boxes, frame.ids()
        regions: list[Region] = []
        for x in sorted(clip.objects.keys() & {*shown, *boxes}):
            regions += filter(None, [options.concealer.region(frame.mask(x), boxes.get(x, ()))])
        has_any |= bool(regions)
        yield regions
    if not has_any:
        raise _nothing_to_blur(clip)
