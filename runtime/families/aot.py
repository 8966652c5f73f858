"""AOT's memory: groups of ten objects, each with the previous frame and a bank."""

from collections.abc import Collection, Sequence
from typing import Self

import numpy as np

from trt_vos.engines.manifest import CHECKSUM, Memory, Network
from trt_vos.errors import Damaged
from trt_vos.runtime.backends.contract import Buffer
from trt_vos.runtime.families.contract import Parts, Prediction
from trt_vos.runtime.inference.bank import Bank, Entry
from trt_vos.runtime.inference.encoder import CropEncoder, FrameEncoder
from trt_vos.runtime.inference.grid import Rect
from trt_vos.runtime.inference.label_remap import LabelRemap
from trt_vos.runtime.inference.state import GroupMemory
from trt_vos.runtime.inference.workspace import Workspace
from trt_vos.runtime.masks.frame_masks import Masks

_SLOTS = range(1, 11)


def _slots(workspace: Workspace, network: Network) -> dict[str, Buffer]:
    """The buffer in which `shrink` leaves a group's labels. The groups use it in turn."""
    stage = network.stages["shrink"]
    return workspace.keep(
        (stage.name, "slots"),
        lambda: {"slots": workspace.allocate(stage, stage.outputs["slots"], {})},
    )


def _spare_groups(workspace: Workspace, network: Network) -> list["_Group"]:
    """A group's stages are bound to its bank, so later trackers take over whole groups."""
    return workspace.keep((network.stages["propagate"].name, "spare groups"), list)


class _Group:
    def __init__(self, workspace: Workspace, network: Network, memory: Memory) -> None:
        stages, self._device = network.stages, workspace.device
        self.objects: dict[int, int] = {}  # slot: id
        self.previous_slots: list[int] = []  # those in use in short-term memory
        shared = workspace.call(stages["encode"], {}).outputs | _slots(workspace, network)
        self._propagate = workspace.bind(stages["propagate"], shared)
        own = shared | self._propagate.buffers
        del own[CHECKSUM]
        self._memorize = workspace.bind(stages["memorize"], own)
        self._stored = self._memorize.outputs
        self._reference = workspace.bind(stages["reference"], own | self._stored)
        self._sources = {  # a sparse copy follows the full one, and so takes its place
            f"long_{name.partition('_')[2]}": buffer for name, buffer in self._stored.items()
        }
        banked = {name: own[name] for name in self._sources}
        prompted = memory.prompted_frames if memory.recent_frames else memory.frames
        self.bank = Bank(self._device, banked, prompted, memory.recent_frames)
        self._gap = memory.gap

    def known_slots(self) -> set[int]:
        """The identity slots of present objects, and of removed ones that memory still shows."""
        held = (slot for entry in self.bank.entries for slot in entry.covers)
        return {*self.objects, *self.previous_slots, *held}

    def clear(self) -> None:
        self.objects, self.previous_slots = {}, []
        self.bank.clear()

    def warm_up(self) -> None:
        self.remember(0, prompted=True)
        self.propagate()
        self._memorize.run()
        self.clear()

    def propagate(self) -> None:
        count = len(self.bank)
        self._device.upload(self._propagate["filled"], np.arange(self.bank.capacity) < count)
        self._propagate.run(frames=count)

    def prediction(self, rect: Rect) -> Prediction:
        known = self.known_slots()
        ids = [self.objects.get(slot, 0) if slot in known else -1 for slot in _SLOTS]
        return Prediction(self._propagate["logits"], [0, *ids], rect)

    def remember(self, frame: int, prompted: bool) -> None:
        """Add the frame to the group's memory. Its labels must be in the shared `slots`."""
        (self._reference if prompted else self._memorize).run()
        self.previous_slots = list(self.objects)
        if prompted or frame - max(entry.frame for entry in self.bank.entries) >= self._gap:
            self.bank.store(Entry(frame, prompted, list(self.objects)), self._sources)

    def tensors(self) -> dict[str, Buffer]:
        short = {name: x for name, x in self._stored.items() if name.startswith("short")}
        return short | self.bank.filled()


class AotFamily:
    is_joint = True
    click_encoder: CropEncoder | None = None

    def __init__(self, parts: Parts) -> None:
        self._parts, self._spare = parts, _spare_groups(parts.workspace, parts.network)
        self._encoder = FrameEncoder(parts.workspace, parts.network, parts.frame, parts.device)
        given = {"labels": parts.labels.buffer} | _slots(parts.workspace, parts.network)
        self._shrink = parts.frame.sized.call(parts.network.stages["shrink"], given)
        self._groups: list[_Group] = []
        self._waiting: Collection[int] = ()  # of the frame at hand
        self._is_due = False

    @staticmethod
    def warm_up(workspace: Workspace, network: Network, memory: Memory, batch: int) -> None:
        workspace.call(network.stages["encode"], {}).run()
        spare = _spare_groups(workspace, network)
        if not spare:
            spare.append(_Group(workspace, network, memory))
        spare[-1].warm_up()

    def warm_up_frames(self) -> None:
        self._encoder.run()
        self._shrink.run()

    def close(self, is_sound: bool) -> None:
        while is_sound and self._groups:
            self._spare.append(self._groups.pop())
            self._spare[-1].clear()

    def _new_group(self) -> _Group:
        parts = self._parts
        return (
            self._spare.pop()
            if self._spare
            else _Group(parts.workspace, parts.network, parts.memory)
        )

    @property
    def _active(self) -> list[_Group]:
        return [group for group in self._groups if group.objects]

    @property
    def ids(self) -> list[int]:
        return [object_id for group in self._groups for object_id in group.objects.values()]

    def propagate(self, frame: int, waiting: Collection[int]) -> list[Prediction]:
        self._waiting = waiting
        self._is_due = True
        return [x.prediction(Rect.whole(self._parts.frame.size)) for x in self._active]

    def queue(self, others: Sequence[Self]) -> None:
        for family in (x for x in (self, *others) if x._is_due):
            family._is_due = False
            for group in family._active:
                family._encoder.run()
                group.propagate()

    def retry(self, frame: int) -> bool:
        return False

    def encode_ahead(self, frame: int) -> None:
        if self._active:
            self._encoder.run()

    def _remember(self, frame: int, masks: Masks, prompted: bool) -> None:
        codes, labels = LabelRemap(self.ids), self._parts.labels
        if labels.holds is not masks:
            self._parts.frame.sized.device.upload(labels.buffer, codes.encoded(masks.labels))
        labels.holds = None
        unseen = {x for x in self._waiting if not masks.objects[x].packed.area}
        # Where only some of a group's objects are unseen, the frame is background to them.
        for group in (x for x in self._active if not unseen.issuperset(x.objects.values())):
            slot_of = np.zeros(256, np.int32)
            slot_of[[codes.of(x) for x in group.objects.values()]] = list(group.objects)
            self._shrink.upload(slot_of=slot_of)
            self._shrink.run()
            group.remember(frame, prompted)

    def memorize(self, frame: int, masks: Masks) -> None:
        if self._active:
            self._remember(frame, masks, prompted=False)

    def _free_slot(self) -> tuple[_Group, int]:
        # Filling the groups in use first keeps the calls for each frame few. It also gives them
        # the order that they have after a restore, on which the merge's rounding depends.
        self._groups.sort(key=lambda group: not group.objects)
        for group in self._groups:
            if free := set(_SLOTS) - group.known_slots():
                return group, min(free)
        self._groups.append(self._new_group())
        return self._groups[-1], _SLOTS[0]

    def prompt(self, frame: int, masks: Masks) -> None:
        self._encoder.run()
        for object_id in sorted(set(masks.prompted) - set(self.ids)):
            group, slot = self._free_slot()
            group.objects[slot] = object_id
        self._remember(frame, masks, prompted=True)

    def recalled(self, frame: int, object_id: int, click: tuple[int, int]) -> None:
        """The prompter is another network, which cannot read AOT's memory."""

    def remove(self, object_id: int) -> None:
        for group in self._active:
            group.objects = {slot: x for slot, x in group.objects.items() if x != object_id}
            if not group.objects:
                group.clear()

    def describe(self, only: int | None) -> list[GroupMemory]:
        return [
            GroupMemory(list(g.objects.items()), g.previous_slots, g.bank.describe())
            for g in self._active
        ]

    def restore(self, described: Sequence[object], frames: int) -> None:
        while len(self._groups) < len(described):
            self._groups.append(self._new_group())
        for group, state in zip(self._groups, described, strict=False):
            if not isinstance(state, GroupMemory):
                raise Damaged("its memory is not AOT's")
            group.objects, group.previous_slots = dict(state.objects), state.previous
            if not group.objects or not group.objects.keys() <= set(_SLOTS):
                raise Damaged("a group's objects are wrong")
            group.bank.restore(state.bank, frames)

    def tensors(self, only: int | None) -> dict[str, Buffer]:
        groups = enumerate(self._active)
        return {f"{n}.{name}": x for n, group in groups for name, x in group.tensors().items()}
