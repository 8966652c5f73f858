"""What a bounded bank costs in accuracy on one DAVIS sequence: `bank.py DAVIS_FOLDER SEQUENCE`.

Every object is corrected on every tenth frame, and those frames are not scored. The larger bank
has room for all the corrections, so it stands for SAM 2's own unbounded memory.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from models import command

EVERY = 10


def main(root: Path, sequence: str) -> None:
    masks = sorted((root / "Annotations/480p" / sequence).iterdir())
    with tempfile.TemporaryDirectory() as work:
        for number, path in enumerate(masks):
            folder = Path(work, "truth" if number % EVERY else "prompts")
            folder.mkdir(exist_ok=True)
            shutil.copy(path, folder)
        clip = ("--video", root / "JPEGImages/480p" / sequence, "--mask", f"{work}/prompts")
        for frames in (8, 2 * max(6, -(-len(masks) // EVERY))):
            engine, out = f"build/bench/bank-{frames}", f"{work}/{frames}"
            command("build", "--preset", "fast", "--memory-frames", frames, "--out", engine)
            command("infer", "--engine", engine, *clip, "--out", out)
            scores = command("eval", "--pred", out, "--truth", f"{work}/truth", "--all-frames")
            print(f"a bank of {frames}: {scores['jf']:.2f} J&F")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
