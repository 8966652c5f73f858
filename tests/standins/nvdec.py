"""A stand-in for NVDEC. It decodes on the CPU, and leaves NV12 in the stand-in driver's memory."""

import weakref
from types import SimpleNamespace

import av

from trt_vos.runtime.media.sources import decoding

_PITCH = 512


class HardwareFrame:
    """As in PyAV, its planes have an address and a pitch, and no bytes that the host can read."""

    def __init__(self, driver, picture):
        self._picture, nv12 = picture, picture.reformat(format="nv12").to_ndarray()
        height, pitch = picture.height, -(-picture.width // _PITCH) * _PITCH
        address = int(driver.cuMemAlloc(len(nv12) * pitch)[1])
        weakref.finalize(self, driver.memory.pop, address)
        driver.memory[address].reshape(-1, pitch)[:, : picture.width] = nv12
        self.format, self.sw_format = av.VideoFormat("cuda"), av.VideoFormat("nv12")
        self.planes = [
            SimpleNamespace(
                buffer_ptr=address + n * height * pitch,
                line_size=pitch,
                height=height >> n,
                width=picture.width >> n,
            )
            for n in range(2)
        ]

    def __getattr__(self, name):
        return getattr(self._picture, name)


class StandInNvdec:
    def __init__(self, driver, fails_from):
        self._driver, self._fails_from = driver, fails_from
        self.decoders, self.settings = [], []

    def decoded(self, decoder, pictures):
        if decoder not in self.decoders:
            self.decoders.append(decoder)
        decoder.packets = getattr(decoder, "packets", 0) + 1
        if self._fails_from and decoder.packets > self._fails_from:
            decoder.bad_packets += 1
            return []
        return [HardwareFrame(self._driver, x) for x in pictures]


def install(monkeypatch, driver, fails_from=None):
    nvdec, genuine = StandInNvdec(driver, fails_from), decoding.Decoder._decode

    def decode(decoder, packet):
        pictures = genuine(decoder, packet)
        return pictures if decoder.gpu is None else nvdec.decoded(decoder, pictures)

    def hardware(*_, **settings):
        assert int(driver.cuCtxGetCurrent()[1]), "FFmpeg would find no current context"
        nvdec.settings.append(settings)

    monkeypatch.setattr(decoding.Decoder, "_decode", decode)
    monkeypatch.setattr(decoding, "HWAccel", hardware)
    return nvdec
