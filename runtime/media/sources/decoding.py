"""Decodes a container's video to upright frames, and notices where it is cut short or damaged."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from fractions import Fraction
from itertools import chain, dropwhile, islice
from typing import Any

import av
from av.codec.hwaccel import HWAccel
from av.container import InputContainer
from av.video.reformatter import ColorRange, VideoReformatter

from trt_vos import cuda
from trt_vos.errors import InputError
from trt_vos.runtime.inference.pixels import Pixels, Rgb
from trt_vos.runtime.masks.labels import check_size
from trt_vos.runtime.media.deep import of_picture
from trt_vos.runtime.media.levels import SAMPLED_FRAMES, as_rgb
from trt_vos.runtime.media.nv12 import EXACT, THREADS, yuv_of
from trt_vos.runtime.media.sources.colours import colour_warnings, matrix_of
from trt_vos.runtime.media.sources.reading import Reading
from trt_vos.runtime.media.timecode import Timecode
from trt_vos.runtime.media.tone_mapping import is_hdr, tone_mapped
from trt_vos.runtime.media.turning import upright

_SEEK_MARGINS = (0, 1, 10)  # seconds


class Decoder:
    def __init__(
        self, container: InputContainer, name: str, gpu: int | None, reading: Reading
    ) -> None:
        cover = av.stream.Disposition.attached_pic
        streams = [x for x in container.streams.video if not x.disposition & cover]
        if not streams or container.format.name == "tty":  # FFmpeg would play a text file
            raise InputError(f"{name} holds no video")
        best = None if reading.is_first else container.streams.best("video")
        self.container, self.reading, self._name = container, reading, name
        self.stream = next((x for x in streams if best and x.index == best.index), streams[0])
        self._others = [x for x in streams if x is not self.stream and x.codec_context]
        if self.stream.codec_context is None:
            raise InputError(f"{name} is in a codec that FFmpeg cannot decode; convert it to H.264")
        check_size(self.stream.height or 1, self.stream.width or 1, name)
        self.rate = Fraction(self.stream.guessed_rate or self.stream.average_rate or 24)
        self.context: Any = self.stream.codec_context
        self.context.thread_type = "AUTO"
        if gpu is not None:
            self.context.thread_count = 1  # each thread takes one of NVDEC's 32 surfaces
        self.gpu, self.bad_packets = gpu, 0
        self.first_wanted: int | None = None  # frames before this timestamp may be left out
        self.other_size: str | None = None  # says so, once a frame has had one
        self._reached = 0.0
        self._converter = VideoReformatter()

    def decode_av1_on(self, nvdec: HWAccel) -> None:
        """FFmpeg prefers dav1d for AV1, and only its own decoder can use NVDEC."""
        self.context = av.CodecContext.create("av1", "r", nvdec)
        self.context.extradata, self.context.thread_count = self.stream.codec_context.extradata, 1

    def warnings(self, first: av.VideoFrame) -> Iterator[str]:
        if self._others:
            own, *others = (
                f"{x.index} ({x.width}x{x.height})" for x in (self.stream, *self._others)
            )
            yield f"tracking video stream {own} of {self._name}, and not {', '.join(others)}"
        yield from colour_warnings(first, self._name)

    def samples(self) -> Iterator[av.VideoFrame]:
        """Keyframes from all over a file. It leaves the decoder anywhere."""
        start, length = self.container.start_time or 0, self.container.duration or 0
        for step in range(1, SAMPLED_FRAMES) if length else ():
            with suppress(av.FFmpegError):
                self.container.seek(start + length * step // (SAMPLED_FRAMES - 1))
                yield from islice(self.pictures(), 1)

    def pixel_aspect(self, is_turned: bool) -> Fraction:
        aspect = Fraction(self.stream.sample_aspect_ratio or 1)
        return 1 / aspect if is_turned else aspect

    def timecode(self) -> Timecode | None:
        """That of the first frame. It may be a tag of the video, the file or another track."""
        holders: list[Any] = [self.stream, self.container, *self.container.streams]
        texts = (
            x for own in holders for key, x in own.metadata.items() if key.lower() == "timecode"
        )
        return next(filter(None, map(Timecode.parse, texts)), None)

    def timestamps(self, since: int) -> tuple[list[int], list[int]]:
        """The pts of all frames and of keyframes, without decoding. Empty if unreliable."""
        pts_list, keys = [], []
        try:
            for packet in self.container.demux(self.stream):
                if packet.size and (packet.pts is None or packet.is_corrupt):
                    return [], []
                if packet.size and packet.pts is not None:
                    pts_list += [packet.pts] * (packet.pts >= since and not packet.is_discard)
                    keys += [packet.pts] * packet.is_keyframe
        except av.FFmpegError:
            return [], []
        is_reliable = len(set(pts_list)) == len(pts_list) and keys == sorted(keys)
        return (sorted(pts_list), keys) if is_reliable else ([], [])

    def _packets_from(self, pts: int) -> Iterator[Any]:
        """The packets from the keyframe with this pts. Some containers seek to just after it."""
        for seconds in _SEEK_MARGINS:
            target = pts - int(seconds / (self.stream.time_base or 1))
            try:
                self.container.seek(target, stream=self.stream)
                self.context.flush_buffers()
                packets = self.container.demux()
                own = (x for x in packets if x.stream.index == self.stream.index and x.is_keyframe)
                found = next((x for x in own if x.pts is not None and x.pts >= pts), None)
            except av.FFmpegError:
                continue
            if found is not None and found.pts == pts:
                return chain([found], packets)
        return iter(())

    def pictures_from(self, pts: int) -> Iterator[av.VideoFrame]:
        """The pictures from the keyframe with this pts on; none if it cannot be found."""
        pictures = self.pictures(self._packets_from(pts))
        return dropwhile(lambda x: x.pts is not None and x.pts < pts, pictures)

    def pictures(self, packets: Iterator[Any] | None = None) -> Iterator[av.VideoFrame]:
        try:
            for packet in self.container.demux() if packets is None else packets:
                if packet.pts is not None and packet.time_base:
                    end = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                    self._reached = max(self._reached, end)
                if packet.size and packet.stream.index == self.stream.index:
                    yield from self._decode(packet)
        except av.FFmpegError:
            self.bad_packets += 1
        yield from self._decode(None)

    def _decode(self, packet: Any) -> list[av.VideoFrame]:
        context = self.context
        # In HEVC, a "non-reference" frame may still serve a higher temporal layer.
        if self.first_wanted is not None and context.name == "h264":
            is_early = packet and packet.pts is not None and packet.pts < self.first_wanted
            context.skip_frame = "NONREF" if is_early else "DEFAULT"
        try:
            if packet is None or not packet.is_corrupt:
                return context.decode(packet)
        except av.FFmpegError:
            pass
        self.bad_packets += 1
        return []

    def is_cut_short(self) -> bool:
        """Whether the container promised more than it gave, once all of it has been read."""
        entries = self.stream.index_entries
        if len(entries) and 0 < (self.container.size or 0) < entries[-1].pos + entries[-1].size:
            return True
        promised = (self.container.duration or 0) / av.time_base
        return self._reached > 0 and promised - self._reached > max(0.1, 2 / float(self.rate))

    def pixels(self, frame: av.VideoFrame, coded_size: tuple[int, int]) -> Pixels:
        """A frame of another size, as streams can send, is scaled to `coded_size`."""
        height, width = coded_size
        if (frame.height, frame.width) != coded_size:
            self.other_size = self.other_size or (
                f"{self._name} changes its size from {width}x{height} to "
                f"{frame.width}x{frame.height}, and those frames are scaled to the first size"
            )
        if self.reading.levels:
            grey = of_picture(self._converter.reformat(frame, width, height))
            return Rgb(upright(as_rgb(grey, self.reading.levels), frame))
        frame.colorspace = matrix_of(frame, guesses_hd=not self.reading.is_first)
        if self.reading.tone_maps and is_hdr(frame):
            deep = self._converter.reformat(
                frame, width, height, "yuv420p10le", dst_color_range=ColorRange.MPEG
            )
            return Rgb(upright(tone_mapped(deep), frame))
        is_its_size = (frame.height, frame.width) == coded_size
        if is_its_size and (yuv := yuv_of(frame, frame.colorspace, self.gpu)):
            return yuv
        converted = self._converter.reformat(
            frame, width, height, "rgb24", interpolation=EXACT, threads=THREADS
        )
        return Rgb(upright(converted.to_ndarray(), frame))


def _nvdec(gpu: int) -> HWAccel:
    """NVDEC in the engines' own CUDA context, where its frames stay."""
    cuda.activate(gpu)
    # FFmpeg refuses a primary context that has other flags than its own, but takes a current one.
    options: dict[str, object] = {"primary_ctx": "0", "current_ctx": "1"}
    return HWAccel("cuda", gpu, allow_software_fallback=False, options=options, is_hw_owned=True)


def open_decoder(
    name: str,
    url: str,
    driver: str | None = None,
    timeout: float | None = None,
    gpu: int | None = None,
    reading: Reading | None = None,
    is_av1: bool = False,
) -> Decoder:
    """Open a video for decoding, with the NVDEC of a `gpu` if one is given."""
    with ExitStack() as opened:
        try:
            nvdec = None if gpu is None else _nvdec(gpu)
            container = av.open(
                url,
                "r",
                driver,
                options={"rtsp_flags": "prefer_tcp"},  # over UDP, a busy machine loses packets
                timeout=timeout,
                hwaccel=None if is_av1 else nvdec,
                metadata_errors="replace",
            )
            decoder = Decoder(opened.enter_context(container), name, gpu, reading or Reading())
            if nvdec and is_av1:
                decoder.decode_av1_on(nvdec)
        except InputError:
            raise
        except (av.FFmpegError, ValueError, RuntimeError) as error:
            cause = str(getattr(error, "strerror", error)).replace(url, name)
            if isinstance(error, av.InvalidDataError | EOFError):
                cause = "it is not a video, or was cut off before its index was written"
            # FFmpeg's own error holds the whole URL, with any password.
            raise InputError(f"cannot read {name}: {cause}") from None
        opened.pop_all()
    return decoder


def timed(
    decoder: Decoder, pictures: Iterator[av.VideoFrame], first_time: Fraction | None = None
) -> Iterator[tuple[av.VideoFrame, Fraction]]:
    """Each picture with a time that always rises, even where timestamps are missing or do not."""
    time, base = None, decoder.stream.time_base
    for picture in pictures:
        pts = picture.pts * base if picture.pts is not None and base else None
        if time is None:
            time = first_time or pts or Fraction(0)
        else:
            time = pts if pts is not None and pts > time else time + 1 / decoder.rate
        yield picture, time
