"""Works on a studio's project without its page."""

from pathlib import Path

from pydantic import TypeAdapter

from support.running import result_in
from support.serving import until
from trt_vos.cli import main
from trt_vos.studio.edits import Edit
from trt_vos.studio.project import Project

PERSON, DOG = {"x": 58, "y": 45}, {"x": 18, "y": 75}
EDITS = TypeAdapter(Edit)


class Work(Project):
    def do(self, kind, **fields):
        return self.edit(EDITS.validate_python({"kind": kind, **fields}))[1]

    def idle(self):
        return until(lambda: (state := self.state()).activity is None and state)

    def tracked(self, direction="both"):
        self.track(direction)
        state = self.idle()
        assert state.failure is None
        return state

    def masks(self, index):
        shown = self.previews.shown(self.prompts, index)
        return shown.status, {x: own.mask(self.source.size) for x, own in shown.masks.items()}


def check_equals_infer(colours, folder=Path(), *flags):
    arguments = [folder / "street", "--engine", colours, "--prompts", folder / "out/prompts.json"]
    assert main(["infer", *map(str, [*arguments, *flags, "--out", folder / "own"])]) == 0
    (files, run), (in_studio, its_run) = result_in(folder / "own"), result_in(folder / "out")
    assert run == its_run and {**files, "prompts.json": in_studio["prompts.json"]} == in_studio
