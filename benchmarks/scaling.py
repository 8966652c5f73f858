"""Draws build/bench/scaling.png: time and memory on whole frames, by objects and input size."""

import matplotlib.pyplot as plt
from models import built, command

OBJECTS = (1, 3, 10, 22, 44)
# Each model's size for the runs over objects, and its sizes for the runs with one object.
MODELS = {
    "sam2.1-tiny": ((640, 640), [(256, 256), (640, 640), (1024, 1024)]),
    "swinb-aotv3": ((480, 848), [(272, 304), (480, 848), (1088, 1088)]),
}


def measure(model: str, size: tuple[int, int], objects: int) -> tuple[float, float]:
    arguments = ("--objects", objects, "--frames", 2, "--no-baseline")
    result = command("bench", "--engine", built(model, size=size), *arguments)
    measured = result["frame"]["median_ms"] / 1000, result["peak_memory_mb"]
    print(model, size, objects, measured, flush=True)
    return measured


def main() -> None:
    figure, axes = plt.subplots(2, 2, figsize=(9, 5.5), sharex="col", layout="constrained")
    for model, (usual, sizes) in MODELS.items():
        by_objects = [measure(model, usual, objects) for objects in OBJECTS]
        by_size = [by_objects[0] if x == usual else measure(model, x, 1) for x in sizes]
        megapixels = [height * width / 1e6 for height, width in sizes]
        for row in range(2):
            label = f"{model}, {usual[0]}x{usual[1]}"
            axes[row, 0].plot(OBJECTS, [x[row] for x in by_objects], "o-", label=label)
            axes[row, 1].plot(megapixels, [x[row] for x in by_size], "o-", label=model)
    for row, title in enumerate(("seconds a frame", "peak memory (MB)")):
        axes[row, 0].set_ylabel(title)
    for column, title in enumerate(("objects", "megapixels of the network's input, one object")):
        axes[1, column].set_xlabel(title)
        axes[0, column].legend()
    for plot in axes.flat:
        plot.set_ylim(bottom=0)
        plot.grid(alpha=0.3)
    figure.savefig("build/bench/scaling.png", dpi=100)


if __name__ == "__main__":
    main()
