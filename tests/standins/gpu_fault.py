"""A stand-in for a GPU fault, after which CUDA fails every call until the process ends.

`main` is the `trt-vos` command, with such a fault in the worker that gets the clip "corrupt".
"""

from dataclasses import replace

from trt_vos import cli
from trt_vos.cuda import CudaError
from trt_vos.jobs.batch import clips
from trt_vos.jobs.request import Request
from trt_vos.runtime.inference.core import Core


def fail(*_, **__):
    raise CudaError("cuStreamSynchronize failed with CUDA_ERROR_ILLEGAL_ADDRESS")


class FaultingRequest(Request):
    def __setstate__(self, state):  # runs in the worker that receives it
        vars(self).update(state)
        Core.predict = fail


def main():
    find = clips.find

    def find_with_a_fault(*arguments):
        corrupt, good, *others = find(*arguments)
        return [FaultingRequest(**vars(replace(good, out=corrupt.out))), good, *others]

    clips.find = find_with_a_fault
    return cli.main()
