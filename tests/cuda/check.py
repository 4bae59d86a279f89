"""Tests the CUDA back end with no GPU: `python tests/cuda/check.py BUILD_FOLDER [YARDSTICK_FOLDER]`.

The tests first run with an idle stand-in, which only collects their kernels. These are then compiled in large units,
which is many times faster than one by one: by NVRTC for an H100, and for the host. Then the tests run in earnest.
"""

import ctypes
import json
import logging.handlers
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
JOBS = len(os.sched_getaffinity(0))
KERNELS_IN_A_UNIT = 100
# Each is one run of pytest, with the number of multiprocessors that the stand-in claims. They run side by side.
TESTS = {
    "tests/python/test_backend.py::test_case": 132,
    "tests/python/test_backend_gradients.py --every=24": 132,
    "tests/cuda": 2,
    "tests/python/test_training.py --every=4": 132,
    "tests/python/test_interrupts.py::test_no_step_stops_between_the_updates_of_two_weights": 132,
}
RANDOM_GRAPHS = 400


def run_tests(*flags, **settings):
    running = [
        subprocess.Popen(
            [sys.executable, "-m", "pytest", "--device=cuda", "-p", "no:cacheprovider", *flags, *tests.split()],
            cwd=ROOT,
            env=os.environ | settings | {"INTAGLIO_STAND_IN_MULTIPROCESSORS": str(multiprocessors)},
            stdout=subprocess.DEVNULL if settings else None,
        )
        for tests, multiprocessors in TESTS.items()
    ]
    return [process.wait() for process in running] == [0] * len(running)


def plan_workload(stem):
    """Training and inference, in both precisions. cuDNN must take all that it is offered."""
    import intaglio as ig

    notices = logging.handlers.BufferingHandler(capacity=10**6)
    logging.getLogger("intaglio").addHandler(notices)

    facts = json.loads(Path(f"{stem}.json").read_text())
    batch = {name: np.zeros(*kind) for name, kind in facts["feeds"].items()}
    loss = (ig.losses.CrossEntropy if facts["classifies"] else ig.losses.MeanSquaredError)("y", "target")
    optimizer = ig.optim.SGD(lr=0.01, momentum=0.9) if facts["optimizer"] == "sgd" else ig.optim.AdamW(lr=1e-4)
    for precision in ("tf32", "bf16"):
        options = {"device": "cuda", "precision": precision, "threads": 1}
        ig.InferenceSession(f"{stem}.infer.onnx", **options).plan(None, {"x": batch["x"]})
        ig.TrainingSession(f"{stem}.train.onnx", loss=loss, optimizer=optimizer, training_mode=True, **options).plan(
            batch
        )
    if Path(os.environ["INTAGLIO_CUDA_LIBRARIES"], "libcudnn.so.9").exists():
        refusals = [notice.getMessage() for notice in notices.buffer if "which is slower" in notice.getMessage()]
        assert not refusals, (stem, refusals)


def units_in(store):
    for folder in store.iterdir():
        kernels = sorted(folder.glob("*.cu"))
        for first in range(0, len(kernels), KERNELS_IN_A_UNIT):
            yield "".join(
                path.read_text() for path in [folder / "prelude.h", *kernels[first : first + KERNELS_IN_A_UNIT]]
            )


def compile_for_host(unit):
    driver = ctypes.CDLL(f"{os.environ['INTAGLIO_CUDA_LIBRARIES']}/libcuda.so.1")
    context, module = ctypes.c_void_p(), ctypes.c_void_p()
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    driver.cuCtxPushCurrent_v2(context)
    assert driver.cuModuleLoadData(ctypes.byref(module), unit.encode()) == 0


def compile_for_gpu(library, unit):
    """With the back end's own options."""
    nvrtc, program, size = ctypes.CDLL(library), ctypes.c_void_p(), ctypes.c_size_t()
    options = (ctypes.c_char_p * 3)(b"--gpu-architecture=sm_90", b"--std=c++17", b"--no-cache")
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), unit.encode(), b"intaglio.cu", 0, None, None) == 0
    status = nvrtc.nvrtcCompileProgram(program, len(options), options)
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    assert status == 0, log.value.decode()


def real_nvrtc(build):
    """It lies beside the headers that the back end was built with."""
    setting = next(
        line for line in (build / "CMakeCache.txt").read_text().splitlines() if line.startswith("CUDA_INCLUDE_DIR:")
    )
    toolkit = Path(setting.partition("=")[2]).parent
    return next(map(str, sorted(toolkit.glob("lib*/libnvrtc.so.*"))), None)


def main(build, yardstick=None):
    folder = Path(build).resolve() / "stand-in"
    if not (folder / "libcuda.so.1").exists():
        print("The CUDA back end is not tested: it was not built, for want of the toolkit.")
        return
    began = time.monotonic()
    tested, planned = folder / "tested", folder / "planned"
    for old in (tested, planned, folder / "cache"):
        shutil.rmtree(old, ignore_errors=True)
        old.mkdir()
    os.environ["INTAGLIO_CUDA_LIBRARIES"] = str(folder)
    os.environ["INTAGLIO_CUDA_CACHE"] = str(folder / "cache")

    def each(function, *arguments, **settings):
        with ProcessPoolExecutor(JOBS, initializer=os.environ.update, initargs=(settings,)) as pool:
            list(pool.map(function, *arguments))

    def say(what):
        print(f"{what} (at {time.monotonic() - began:.0f} s)", flush=True)

    stems = [str(path.with_suffix("")) for path in Path(yardstick).glob("*.json")] if yardstick else []
    each(plan_workload, stems, INTAGLIO_STAND_IN_IDLE="1", INTAGLIO_STAND_IN_STORE=str(planned))
    say(f"Planned {len(stems)} workloads, with {len(list(planned.glob('*/*.cu')))} kernels")

    os.environ["INTAGLIO_STAND_IN_STORE"] = str(tested)
    run_tests("--tb=no", INTAGLIO_STAND_IN_IDLE="1")
    each(compile_for_host, units_in(tested))
    say(f"Compiled {len(list(tested.glob('*/*.cu')))} kernels for the host")
    if not run_tests():
        sys.exit("Tests fail on the stand-in.")
    subprocess.run(
        [sys.executable, "-m", "tests.graphs", f"--count={RANDOM_GRAPHS}", f"--jobs={JOBS}"],
        cwd=ROOT,
        env=os.environ | {"INTAGLIO_TEST_DEVICE": "cuda", "INTAGLIO_STAND_IN_MULTIPROCESSORS": "2"},
        check=True,
    )

    if library := real_nvrtc(folder.parent):
        shutil.copytree(tested, planned, ignore=shutil.ignore_patterns("*.so"), dirs_exist_ok=True)
        units = list(units_in(planned))
        each(compile_for_gpu, [library] * len(units), units)
        say(f"NVRTC compiled {len(list(planned.glob('*/*.cu')))} kernels for sm_90")
    else:
        print("No kernel is compiled for a GPU: the toolkit lacks NVRTC.")


if __name__ == "__main__":
    main(*sys.argv[1:])
