"""NVDEC and NVENC. With no GPU, FFmpeg refuses them; a stand-in plays an NVDEC that opens."""

import logging

import av
import numpy as np
import pytest

from trt_vos import cuda
from trt_vos.runtime.media.sources import video
from trt_vos.runtime.media.sources.decoding import open_decoder
from trt_vos.runtime.media.writers.overlay import overlay_writer


def pictures(path, gpu=None):
    return np.array([frame.rgb for frame in video.Video(str(path), gpu).frames()])


def install_nvdec_stand_in(monkeypatch, fails_from=None):
    """It decodes on the CPU, and gives NV12 as NVDEC does."""

    def opened(name, url, gpu=None, reading=None):
        def as_nv12(packet):
            packets.append(packet)
            if fails_from and len(packets) > fails_from:
                decoder.bad_packets += 1
                return []
            return [x.reformat(format="nv12") for x in decode(packet)]

        decoder, packets = open_decoder(name, url, reading=reading), []
        if gpu is not None:
            decode, decoder._decode, decoder.is_on_gpu = decoder._decode, as_nv12, True
        return decoder

    monkeypatch.setattr(video, "open_decoder", opened)


@pytest.mark.parametrize("fails_from", [None, 5])
def test_nvdec_gives_the_cpus_frames_even_if_it_fails(fails_from, fish, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "trt_vos")
    expected = pictures(fish / "clip.mp4")
    install_nvdec_stand_in(monkeypatch, fails_from)
    assert np.array_equal(pictures(fish / "clip.mp4", gpu=0), expected)
    assert "decoding with NVDEC" in caplog.text
    assert ("so the CPU decodes it" in caplog.text) == bool(fails_from)


def test_each_says_what_it_chose(fish, tmp_path, caplog):
    caplog.set_level(logging.INFO, "trt_vos")
    source = video.Video(str(fish / "clip.mp4"), gpu=0)
    with overlay_writer(tmp_path / "overlay.mp4", source, gpu=0) as write:
        for frame in source.frames():
            write(frame, np.zeros(source.size, np.uint8))
    with av.open(tmp_path / "overlay.mp4") as container:
        assert len(list(container.decode(video=0))) == 6
    assert "decoding" in caplog.text and "encoding the overlay" in caplog.text
    if not cuda.gpu_names():
        assert "on the CPU (NVDEC" in caplog.text and "on the CPU (NVENC" in caplog.text
