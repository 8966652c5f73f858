"""Carries a source's sound into a new file, in step with its pictures."""

import logging
import math
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, cast

import av
from av.container import OutputContainer

_log = logging.getLogger(__name__)
# For each container, the codecs that are copied as they are, and the one for all others.
_CODECS = {
    "mov": (("aac", "alac", "ac3", "eac3", "mp3", "pcm_s16le", "pcm_s24le"), "pcm_s24le"),
    "mp4": (("aac", "alac", "ac3", "eac3", "mp3"), "aac"),
    "webm": (("opus", "vorbis"), "libopus"),
}
_CHANNEL_BITS = 96000  # a second
_RATE = 48000  # which every encoder takes


class _Copied:
    def __init__(self, stream: Any, output: OutputContainer) -> None:
        self.stream = output.add_stream_from_template(stream, opaque=True)

    def packets(self, packet: Any) -> list[Any]:
        if packet is None:
            return []
        packet.stream = self.stream
        return [packet]


class _Encoded:
    """A sound track that is encoded again.

    It is cut to the sample, from `start` on, and moved earlier by `shift`.
    """

    def __init__(
        self, stream: Any, output: OutputContainer, codec: str, start: Fraction, shift: Fraction
    ) -> None:
        self._decoder, self._start, self._shift = stream.codec_context, start, shift
        self.end: Fraction | float = math.inf
        rate = stream.rate if codec.startswith("pcm") else _RATE
        self.stream = cast(
            av.AudioStream, output.add_stream(codec, rate, layout=f"{stream.channels}c")
        )
        self.stream.bit_rate = _CHANNEL_BITS * stream.channels
        self._resampler = av.AudioResampler("fltp", self.stream.layout, rate)

    def _cut(self, sound: av.AudioFrame) -> Iterator[av.AudioFrame]:
        rate, time = sound.sample_rate, (sound.pts or 0) * (sound.time_base or 0)
        first = max(0, round((self._start - time) * rate))
        stop = round(min(sound.samples, (self.end - time) * rate))
        if first < stop:
            samples = sound.to_ndarray()[:, first:stop].copy()
            part = av.AudioFrame.from_ndarray(samples, "fltp", sound.layout)
            part.sample_rate, part.time_base = rate, Fraction(1, rate)
            part.pts = round((time - self._shift) * rate) + first
            yield part

    def packets(self, packet: Any) -> list[Any]:
        """The encoded packets of some sound. None ends the sound."""
        ending = [None] * (packet is None)
        sounds = [*self._decoder.decode(packet), *ending]
        resampled = (x for sound in sounds for x in self._resampler.resample(sound))
        parts = [*(part for x in resampled for part in self._cut(x)), *ending]
        return [x for part in parts for x in self.stream.encode(part)]


class Audio:
    """Every sound track of `source`. Times are the source's, in seconds.

    Only with `is_whole`, where the file has all the source's pictures, can it be copied.
    """

    def __init__(
        self,
        source: Path,
        output: OutputContainer,
        start: Fraction,
        shift: Fraction,
        is_whole: bool,
    ) -> None:
        self._input, self._output = av.open(f"file:{source}", metadata_errors="replace"), output
        self._start, self._is_whole = start, is_whole
        copied, codec = _CODECS[output.format.name]
        self._tracks: dict[int, _Copied | _Encoded] = {}
        for stream in self._input.streams.audio:
            if stream.codec_context is None:
                _log.warning("sound track %d is left out: FFmpeg cannot decode it", stream.index)
                continue
            is_copied = is_whole and stream.codec_context.codec.canonical_name in copied
            track = (
                _Copied(stream, output)
                if is_copied
                else _Encoded(stream, output, codec, start, shift)
            )
            track.stream.metadata.update(
                {key: x for key, x in stream.metadata.items() if key in ("language", "title")}
            )
            self._tracks[stream.index] = track
        self._packets = self._read()
        self._next = next(self._packets, None)

    def _read(self) -> Iterator[Any]:
        streams = [self._input.streams[index] for index in self._tracks]
        for packet in self._input.demux(streams) if streams else ():
            # A decoder needs a little of what comes before.
            if packet.pts is not None and packet.pts * packet.time_base >= self._start - 1:
                yield packet

    def write_until(self, time: Fraction | float) -> None:
        while (packet := self._next) is not None and packet.pts * packet.time_base < time:
            try:
                self._output.mux(self._tracks[packet.stream.index].packets(packet))
            except av.InvalidDataError:
                _log.warning("the sound is damaged at %.1f s", float(packet.pts * packet.time_base))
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
