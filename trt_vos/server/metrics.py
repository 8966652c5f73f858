"""What `trt-vos serve` counts, for Prometheus."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.25, 2.5, 5, 10, 20)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.streams = Gauge("trt_vos_streams", "Streams that are open", registry=registry)
        self.endings = Counter(
            "trt_vos_streams_ended", "Streams, by how they ended", ["reason"], registry=registry
        )
        self.frames = Counter(
            "trt_vos_frames", "Frames, by what became of them", ["outcome"], registry=registry
        )
        self.seconds = Histogram(
            "trt_vos_frame_seconds",
            "From a frame's arrival to its result",
            buckets=_SECONDS,
            registry=registry,
        )
        self.cameras = Gauge(
            "trt_vos_camera_up", "Whether a camera gives frames", ["camera"], registry=registry
        )
        for reason in ("closed", "expired", "failed", "refused"):
            self.endings.labels(reason)
        for outcome in ("tracked", "dropped", "refused"):
            self.frames.labels(outcome)
