"""NVDEC and NVENC. With no GPU, FFmpeg refuses them; a stand-in plays an NVDEC that opens."""

import logging
from types import SimpleNamespace

import av
import numpy as np
import pytest

from standins import cuda_driver, nvdec
from support import videos
from trt_vos import cuda
from trt_vos.runtime.media.sources import video
from trt_vos.runtime.media.writers.overlay import overlay_writer


def pictures(path, gpu=None):
    return np.array([frame.rgb for frame in video.Video(str(path), gpu).frames()])


@pytest.mark.parametrize("fails_from", [None, 5])
def test_nvdec_gives_the_cpus_frames_even_if_it_fails(fails_from, fish, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "trt_vos")
    expected = pictures(fish / "clip.mp4")
    nvdec.install(monkeypatch, cuda_driver.install(monkeypatch), fails_from)
    assert np.array_equal(pictures(fish / "clip.mp4", gpu=0), expected)
    assert "decoding with NVDEC" in caplog.text
    assert ("so the CPU decodes it" in caplog.text) == bool(fails_from)


def test_nvdec_has_one_thread_and_the_engines_context_and_reads_backward(fish, monkeypatch):
    expected = pictures(fish / "clip.mp4")
    stand_in = nvdec.install(monkeypatch, cuda_driver.install(monkeypatch))
    frames = video.Video(str(fish / "clip.mp4"), 0).backward(0, 5)
    assert np.array_equal([x.rgb for x in frames], expected[::-1])
    assert {x.context.thread_count for x in stand_in.decoders} == {1}
    for settings in stand_in.settings:
        assert settings["is_hw_owned"]
        assert settings["options"] == {"primary_ctx": "0", "current_ctx": "1"}


def test_av1_goes_to_the_decoder_that_can_use_nvdec(tmp_path, monkeypatch):
    clip = videos.write(tmp_path / "a.mp4", videos.blocks(2, 96, 128), "libsvtav1")
    cuda_driver.install(monkeypatch)
    asked, create = [], av.CodecContext.create

    def noting(name, mode, hardware):
        asked.append((name, hardware.is_hw_owned))
        return create(name, mode, hardware)

    monkeypatch.setattr(av, "CodecContext", SimpleNamespace(create=noting))
    assert np.array_equal(pictures(clip, gpu=0), pictures(clip)) and asked[0] == ("av1", True)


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
