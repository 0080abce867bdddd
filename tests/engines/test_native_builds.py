"""The kernel as it is built: by the install, under sanitizers, and without a compiler."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fedhpo.engines.native.library import libraries
from tests.commands import ROOT

SETUP = runpy.run_path(str(ROOT / "setup.py"))
needs_gcc = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")


@needs_gcc
def test_the_install_has_built_the_kernel_for_this_processor():
    assert libraries(), "Run `make setup`."
    widest = {16: "avx512", 8: "avx2", 4: "baseline"}[libraries()[-1].most_lanes()]
    assert libraries()[0].name == widest


@needs_gcc
@pytest.mark.parametrize("name", [library.name for library in libraries()])
def test_the_kernels_tests_pass_under_address_and_undefined_behaviour_sanitizers(name):
    def runtime(library):
        return subprocess.check_output(["gcc", f"-print-file-name={library}"], text=True).strip()

    if not os.path.isabs(runtime("libasan.so")):
        pytest.skip("gcc has no AddressSanitizer here")
    flags = [*SETUP["FLAGS"], *SETUP["INSTRUCTION_SETS"][name], "-Wall", "-Wextra", "-Werror"]
    flags += [
        "-O1",
        "-fsanitize=address,undefined",
        "-fno-sanitize-recover=all",
        "-shared",
        "-fPIC",
    ]
    sources = sorted((ROOT / SETUP["KERNEL"]).glob("*.c"))
    subprocess.run(["gcc", *flags, *sources, "-lm", "-o", f"{name}.so"], check=True)
    own = {
        "FEDHPO_TEST_KERNELS": os.getcwd(),
        "LD_PRELOAD": f"{runtime('libasan.so')} {runtime('libstdc++.so')}",
        "ASAN_OPTIONS": "detect_leaks=0",  # Python itself leaves much behind
    }
    words = [
        sys.executable,
        "-m",
        "pytest",
        "-s",
        "-p",
        "no:cacheprovider",
        "tests/engines/test_native.py",
    ]
    done = subprocess.run(words, cwd=ROOT, env=os.environ | own, capture_output=True, text=True)
    assert done.returncode == 0 and " passed" in done.stdout, (
        done.stdout[-3000:] + done.stderr[-3000:]
    )


def test_without_a_compiler_the_package_installs_and_runs_on_fused():
    ignored = shutil.ignore_patterns("*.so", "__pycache__")
    shutil.copytree(ROOT / "fedhpo", "source/fedhpo", ignore=ignored)
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, "source")
    install = [
        "pip",
        "install",
        "-q",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--no-compile",
    ]
    words = [sys.executable, "-m", *install, "--target", "site", "./source"]
    subprocess.run(words, env=os.environ | {"CC": "/no/compiler"}, check=True)
    assert not list(Path("site").rglob("*.so")) and list(Path("site").rglob("kernel.h"))
    # -S leaves out the hook of an editable install, which would find the checkout's kernel.
    paths = os.pathsep.join(
        [str(Path("site").resolve()), *(p for p in sys.path if "-packages" in p)]
    )
    words = [sys.executable, "-S", "-m", "fedhpo", "demo", "federate.total_round_num=3"]
    done = subprocess.run(
        words, env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "Engine: fused" in done.stderr and "its kernel was not built" in done.stderr
