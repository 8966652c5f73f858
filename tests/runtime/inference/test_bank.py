import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from trt_vos.engines.manifest import Manifest, Memory, Network
from trt_vos.runtime.backends.host import HostDevice
from trt_vos.runtime.inference.bank import Bank, Entry
from trt_vos.runtime.inference.pipeline import nearest_network


@given(st.integers(4, 9), st.lists(st.booleans(), max_size=60))
def test_the_bank_keeps_the_first_prompt_the_latest_prompts_and_the_latest_frames(capacity, kinds):
    device = HostDevice()
    slots, source = (device.allocate(shape, np.dtype(int)) for shape in ((capacity, 1), (1,)))
    bank = Bank(device, {"x": slots}, capacity // 2, capacity)
    kinds = [True, *kinds]
    for frame, prompted in enumerate(kinds):
        device.upload(source, frame)
        bank.store(Entry(frame, prompted), {"x": source})

    prompts = [0, *[n for n in range(1, len(kinds)) if kinds[n]][1 - capacity // 2 :]]
    others = [n for n in range(len(kinds)) if not kinds[n]][len(prompts) - capacity :]
    held = device.read(bank.filled()["x"])[:, 0].tolist()
    assert held == [entry.frame for entry in bank.entries]
    assert sorted(held) == sorted(prompts + others)


def test_a_video_runs_at_the_size_nearest_its_shape():
    sizes = [(480, 848), (848, 480), (1088, 1920), (512, 512)]
    networks = [Network(*size, {}, False) for size in sizes]
    manifest = Manifest("", "aot", False, "fp16", Memory(8, 5, 8), networks)
    videos = [(360, 640), (1920, 1080), (2160, 3840), (700, 720)]
    assert [nearest_network(manifest, *size) for size in videos] == networks
