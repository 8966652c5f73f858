"""Carries a source's sound into a new file, in step with its pictures."""

import logging
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, cast

import av
import numpy as np
from av.container import InputContainer, OutputContainer

_log = logging.getLogger(__name__)
# For each container, the codecs that are copied as they are, and the one for all others.
_CODECS = {
    "mov": (("aac", "alac", "ac3", "eac3", "mp3", "pcm_s16le", "pcm_s24le"), "pcm_s24le"),
    "mp4": (("aac", "alac", "ac3", "eac3", "mp3"), "aac"),
    "webm": (("opus", "vorbis"), "libopus"),
}
_MIN_MP3_RATE = 16000  # MP4 takes none below it
# The layouts that players know in AAC and Opus, by the number of channels.
_LAYOUTS = {
    "aac": {1: "mono", 2: "stereo", 3: "3.0", 4: "4.0", 5: "5.0", 6: "5.1", 8: "7.1"},
    "libopus": {1: "mono", 2: "stereo", 3: "3.0", 4: "quad", 5: "5.0", 6: "5.1", 8: "7.1"},
}
_CHANNEL_BITS = 96000  # a second
_RATE = 48000  # which every encoder takes
_JITTER = Fraction(1, 20)  # seconds by which timestamps may stray from an unbroken sound
_MAX_SILENCE = 10  # seconds that are filled; a longer gap is a jump of the clock
_RUN_IN = Fraction(1, 5)  # seconds; encoders begin their sound up to this long before it is heard


def _opened(source: Path) -> InputContainer:
    return av.open(f"file:{source}", metadata_errors="replace")


def start_of(source: Path, first_picture: Fraction) -> Fraction:
    """The time at which a file begins: that of its first picture, or of earlier sound."""
    with _opened(source) as file:
        starts = [
            (x.start_time or 0) * (x.time_base or 0)
            for x in file.streams.audio
            if x.start_time is not None
        ]
    start = max(Fraction(0), Fraction(min(starts, default=first_picture)))
    return start if start < first_picture - _RUN_IN else first_picture


@dataclass
class _Form:
    """What a track needs to hold all of its sound, which may change in mid-file."""

    layout: av.AudioLayout
    rate: int
    changes: bool = False


def _forms(source: Path) -> dict[int, _Form]:
    """The form of each track that has any sound that decodes."""
    forms: dict[int, _Form] = {}
    with _opened(source) as file, suppress(av.FFmpegError):
        streams = [x for x in file.streams.audio if x.codec_context]
        for packet in file.demux(streams) if streams else ():
            with suppress(av.FFmpegError):
                for sound in cast(list[av.AudioFrame], packet.decode()):
                    layout, rate = sound.layout, sound.sample_rate
                    form = forms.setdefault(packet.stream.index, _Form(layout, rate))
                    form.changes |= (layout.name, rate) != (form.layout.name, form.rate)
                    form.layout = max(form.layout, layout, key=lambda x: x.nb_channels)
                    form.rate = max(form.rate, rate)
    return forms


def _track_layouts(layout: av.AudioLayout, codec: str) -> list[str]:
    """The tracks that hold these channels in their order, with none mixed into another.

    Encoders keep only the bass of an LFE channel, so no other channel may take its place.
    """
    count = layout.nb_channels
    if codec not in _LAYOUTS:
        return [layout.name]
    known = _LAYOUTS[codec].get(count)
    if known and (count < 6 or layout.channels[3].name == "LFE"):
        return [known]
    return ["stereo"] * (count // 2) + ["mono"] * (count % 2)


class _Copied:
    """A sound track that is copied, and moved earlier by `shift`."""

    def __init__(self, stream: Any, output: OutputContainer, shift: Fraction) -> None:
        self.streams = [output.add_stream_from_template(stream, opaque=True)]
        self._shift, self._last = round(shift / stream.time_base), -math.inf
        self._duration = 1

    def packets(self, packet: Any) -> list[Any]:
        if packet is None:
            return []
        pts = packet.pts - self._shift
        if pts <= self._last:  # the clock has gone back, as at a splice
            pts = int(self._last) + self._duration
        self._last, self._duration = pts, packet.duration or 1
        packet.pts = packet.dts = pts
        packet.stream = self.streams[0]
        return [packet]


class _Encoded:
    """A sound track that is encoded again.

    It is cut to the sample, from `start` to `end`, and moved so that `start` is at 0.
    """

    def __init__(
        self, stream: Any, form: _Form, output: OutputContainer, codec: str, start: Fraction
    ) -> None:
        self._decoder, self._layout, self._start = stream.codec_context, form.layout, start
        self.end: Fraction | float = math.inf
        self._rate = _RATE if codec in _LAYOUTS else form.rate
        layouts = _track_layouts(form.layout, codec)
        self.streams = [
            cast(av.AudioStream, output.add_stream(codec, self._rate, layout=x)) for x in layouts
        ]
        for own in self.streams:
            own.bit_rate = _CHANNEL_BITS * own.channels
            if codec == "libopus" and own.channels > 2:
                own.codec_context.options["mapping_family"] = "1"  # FFmpeg's default misorders 5.0
        if len(layouts) > 1:
            _log.warning(
                "this format has no layout for the %d channels of sound track %d, so they become "
                "%d tracks, of which a player plays one",
                *(form.layout.nb_channels, stream.index, len(layouts)),
            )
        self._resampler: av.AudioResampler | None = None
        self._resampled_form: object = None
        self._next: int | None = None  # the time of the next sample, counted in samples

    def _resampled(self, sound: av.AudioFrame | None) -> list[av.AudioFrame]:
        """A resampler takes one form of sound, so each change needs a new one."""
        form, earlier = sound and (sound.format.name, sound.layout.name, sound.rate), []
        if form != self._resampled_form:
            earlier = self._resampler.resample(None) if self._resampler else []
            self._resampler = av.AudioResampler("flt", self._layout, self._rate)
            self._resampled_form = form
        return earlier + (self._resampler.resample(sound) if sound and self._resampler else [])

    def _placed(self, sound: av.AudioFrame) -> tuple[np.ndarray, int]:
        """Samples [N, channels] that follow on from the last, and the time of the first."""
        samples: np.ndarray = sound.to_ndarray().reshape(-1, self._layout.nb_channels)
        time = round(((sound.pts or 0) * (sound.time_base or 0) - self._start) * self._rate)
        gap = math.inf if self._next is None else time - self._next
        if gap < _MAX_SILENCE * self._rate:
            time -= int(gap)
            samples = np.pad(samples, ((int(gap) * (gap > _JITTER * self._rate), 0), (0, 0)))
        self._next = time + len(samples)
        return samples, time

    def _encoded(self, samples: np.ndarray, time: int) -> Iterator[Any]:
        first = max(0, -time)
        stop = round(min(len(samples), (self.end - self._start) * self._rate - time))
        for stream in self.streams if first < stop else ():
            own, samples = np.split(samples, [stream.channels], axis=1)
            part = av.AudioFrame.from_ndarray(
                own[first:stop].reshape(1, -1).copy(), "flt", stream.layout
            )
            part.sample_rate, part.time_base = self._rate, Fraction(1, self._rate)
            part.pts = time + first
            yield from stream.encode(part)

    def packets(self, packet: Any) -> list[Any]:
        """The encoded packets of some sound. None ends the sound."""
        sounds = [*self._decoder.decode(packet), *[None] * (packet is None)]
        resampled = (x for sound in sounds for x in self._resampled(sound))
        packets = [y for x in resampled for y in self._encoded(*self._placed(x))]
        return packets + [y for x in self.streams if packet is None for y in x.encode(None)]


def _can_copy(stream: Any, form: _Form, container: str) -> bool:
    codec = stream.codec_context.codec.canonical_name
    is_too_slow = codec == "mp3" and form.rate < _MIN_MP3_RATE
    return codec in _CODECS[container][0] and not (form.changes or is_too_slow)


class Audio:
    """Every sound track of `source`, moved so that `start` is at 0. Times are the source's.

    Only with `is_whole`, where the file has all the source's pictures, can it be copied.
    """

    def __init__(
        self, source: Path, output: OutputContainer, start: Fraction, is_whole: bool
    ) -> None:
        forms, container = _forms(source), output.format.name
        self._input, self._output = _opened(source), output
        self._start, self._is_whole = start, is_whole
        self._tracks: dict[int, _Copied | _Encoded] = {}
        for stream in self._input.streams.audio:
            if (form := forms.get(stream.index)) is None:
                _log.warning("sound track %d is left out: FFmpeg cannot decode it", stream.index)
                continue
            self._tracks[stream.index] = track = (
                _Copied(stream, output, start)
                if is_whole and _can_copy(stream, form, container)
                else _Encoded(stream, form, output, _CODECS[container][1], start)
            )
            for own in track.streams:
                own.metadata.update(
                    {key: x for key, x in stream.metadata.items() if key in ("language", "title")}
                )
        self._packets = self._read()
        self._next = next(self._packets, None)

    def _read(self) -> Iterator[Any]:
        streams = [self._input.streams[index] for index in self._tracks]
        for packet in self._input.demux(streams) if streams else ():
            # A decoder needs a little of what comes before.
            if packet.pts is not None and (
                self._is_whole or packet.pts * packet.time_base >= self._start - 1
            ):
                yield packet

    def write_until(self, time: Fraction | float) -> None:
        while (packet := self._next) is not None and (now := packet.pts * packet.time_base) < time:
            try:
                self._output.mux(self._tracks[packet.stream.index].packets(packet))
            except av.InvalidDataError:
                _log.warning("the sound is damaged at %.1f s", float(now - self._start))
            self._next = next(self._packets, None)

    def finish(self, end: Fraction) -> None:
        for track in self._tracks.values():
            if isinstance(track, _Encoded) and not self._is_whole:
                track.end = end
        self.write_until(math.inf if self._is_whole else end + 1)
        for track in self._tracks.values():
            self._output.mux(track.packets(None))

    def close(self) -> None:
        self._input.close()
