"""Writes videos in the forms that cameras and editors do."""

from fractions import Fraction

import av
import numpy as np

TONE_STARTS = 0.3  # seconds


def blocks(count, height=48, width=64):
    """Frames of four flat quarters: red, green, blue, and a grey that tells the frame's number."""
    frames = np.zeros((count, height, width, 3), np.uint8)
    frames[:, : height // 2, : width // 2] = (200, 40, 40)
    frames[:, : height // 2, width // 2 :] = (40, 180, 60)
    frames[:, height // 2 :, : width // 2] = (30, 60, 210)
    frames[:, height // 2 :, width // 2 :] = (20 + 7 * np.arange(count) % 220)[:, None, None, None]
    return frames


def quarters(rgb):
    height, width = rgb.shape[:2]
    return rgb[[[height // 4], [3 * height // 4]], [width // 4, 3 * width // 4]].astype(int)


def write(
    path,
    frames,
    codec="libx264",
    pixels="yuv420p",
    rate=Fraction(25),
    *,
    milliseconds=None,
    colour=None,
    prepare=lambda stream: None,
    audio_seconds=0,
    audio_codec="aac",
    options=None,
    container_options=None,
):
    """`colour` is FFmpeg's numbers for the matrix and the range."""
    with av.open(f"file:{path}", "w", options=container_options) as container:
        stream = container.add_stream(
            codec, rate, options or ({"crf": "12"} if "lib" in codec else {})
        )
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt = pixels
        conversion = {}
        if colour:
            stream.codec_context.colorspace, stream.codec_context.color_range = colour
            conversion = {"dst_colorspace": colour[0], "dst_color_range": colour[1]}
        if milliseconds:
            stream.codec_context.time_base = Fraction(1, 1000)
        prepare(stream)
        audio = container.add_stream(audio_codec, 8000, layout="mono") if audio_seconds else None
        for index, rgb in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb), "rgb24")
            frame = frame.reformat(format=pixels, **conversion)
            if milliseconds:
                frame.pts, frame.time_base = milliseconds[index], Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
        if audio:
            seconds = np.arange(8000 * audio_seconds)[None] / 8000
            tone = np.sin(2000 * seconds) * (seconds >= TONE_STARTS) / 2
            sound = av.AudioFrame.from_ndarray(tone.astype(np.float32), "fltp", "mono")
            sound.sample_rate, sound.pts = 8000, 0
            container.mux([*audio.encode(sound), *audio.encode(None)])
    return path
