"""A stand-in for OpenVINO on a CPU that has no bf16 instructions."""


class Core:
    def get_property(self, device, name):
        assert (device, name) == ("CPU", "OPTIMIZATION_CAPABILITIES")
        return ["FP32", "INT8"]
