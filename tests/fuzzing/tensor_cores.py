"""A stand-in for PTX's `mma.sync.m16n8k16`, so that the kernel around it can run on any device."""

import contextlib
from unittest import mock

import mushin_py as mu
from mushin_py._backend.opencl import gemm_tensor, listing, session

#: A warp's items show one another their registers. Who holds which element is as in the PTX manual.
EMULATED = """
shown[lane] = (uint8)(a0, a1, a2, a3, b0[c], b1[c], 0, 0);
barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll
for (int e = 0; e < 4; ++e) {
#pragma nounroll
for (int t = 0; t < 16; ++t) {
__local ushort *warp = (__local ushort *)(shown + lane / 32 * 32);
__local ushort *a = warp + (4 * line + t % 8 / 2) * 16 + 2 * (e / 2 + t / 8 * 2) + t % 2;
__local ushort *b = warp + (4 * (2 * place + e % 2) + t % 8 / 2) * 16 + 2 * (4 + t / 8) + t % 2;
sums[at + e] += sizeof("$half") == 5 ? as_float((uint)*a << 16) * as_float((uint)*b << 16)
: vload_half(0, (__local half *)a) * vload_half(0, (__local half *)b);
}
}
barrier(CLK_LOCAL_MEM_FENCE);
"""


@contextlib.contextmanager
def emulated(instruction=EMULATED):
    # Loops around a barrier stay loops, or PoCL would take minutes over them.
    kernel = "__local uint8 shown[$items];" + gemm_tensor._KERNEL.replace("unroll", "nounroll").replace(
        "nono", "no"
    )
    with mock.patch.multiple(gemm_tensor, _INSTRUCTION=instruction, _KERNEL=kernel):
        try:
            yield
        finally:
            listing._print_kernel.cache_clear()


def products(stored):
    """For the tour: one product that has been computed in this way, and NumPy's."""
    own, ((x, a), (y, b)) = session.current(), (stored(17, 35), stored(35, 9))
    if own.target.cpu:
        return []
    with emulated(), mock.patch.object(own, "target", own.target._replace(tensor_cores=True)):
        with mu.autocast(mu.bfloat16):
            result = x @ y
        result.numpy()
    return [(result, a @ b)]
