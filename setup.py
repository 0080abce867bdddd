"""Builds the native engine's kernel. The metadata is in pyproject.toml.

The libraries link neither Python nor torch. Without a compiler, the install goes on.
"""

import platform
from pathlib import Path

from setuptools import Extension, setup

KERNEL = Path("fedhpo/engines/native/kernel")
# Never -ffast-math, which loses NaN, nor -march=native, which ties a wheel to its machine.
FLAGS = ["-O2", "-g0", "-std=gnu11", "-ffp-contract=fast", "-fno-math-errno", "-fvisibility=hidden"]
FLAGS += ["-fno-strict-aliasing"]  # vectors are also read as their numbers
INSTRUCTION_SETS = {"baseline": []}
if platform.machine() == "x86_64":
    INSTRUCTION_SETS |= {
        "avx2": ["-mavx2", "-mfma"],
        "avx512": ["-mavx512f", "-mavx512dq", "-mfma"],
    }


def kernel(name, flags):
    return Extension(
        f"fedhpo.engines.native._{name}",
        sources=sorted(path.as_posix() for path in KERNEL.glob("*.c")),
        depends=sorted(path.as_posix() for path in KERNEL.glob("*.h")),
        extra_compile_args=[*FLAGS, *flags],
        libraries=["m"],
        optional=True,
        py_limited_api=True,
    )


if __name__ == "__main__":
    setup(
        ext_modules=[kernel(name, flags) for name, flags in INSTRUCTION_SETS.items()],
        # The libraries share their sources' object files, so they are built one after another.
        options={"build_ext": {"parallel": 1}, "bdist_wheel": {"py_limited_api": "cp311"}},
    )
