"""`pytest --device=cuda` runs the tests with that device wherever they would use the CPU."""

import contextlib
import functools
import os
import shlex
import shutil

import pytest

import intaglio as ig


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="takes the place of the CPU in sessions and in the program")
    parser.addoption("--every", type=int, default=1, metavar="N", help="runs only every N-th test")


def pytest_collection_modifyitems(config, items):
    items[:] = items[:: config.getoption("every")]
    if config.getoption("device") == "cpu":
        return
    for item in items:
        if mark := item.get_closest_marker("cpu_only"):
            item.add_marker(pytest.mark.skip(reason=mark.args[0]))


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call():
    """An idle stand-in only collects kernels. Most tests then fail, and describing that would take most of the time."""
    with contextlib.suppress(*[Exception] if os.environ.get("INTAGLIO_STAND_IN_IDLE") else []):
        yield
    return True


def on_device(start, chosen):
    @functools.wraps(start)
    def started(self, *arguments, device="cpu", **options):
        start(self, *arguments, device=chosen if device == "cpu" else device, **options)

    return started


def write_program(folder, program, chosen):
    """A script in the program's place, which adds the flag to each command that takes it."""
    script = folder / "intaglio"
    script.write_text(f"""#!/bin/sh
case " $* " in
  *" --device"*) ;;
  " run "* | " train "* | " bench "*) command=$1; shift; set -- "$command" --device {shlex.quote(chosen)} "$@" ;;
esac
exec {shlex.quote(program)} "$@"
""")
    script.chmod(0o755)


@pytest.fixture(scope="session", autouse=True)
def chosen_device(request, tmp_path_factory):
    chosen = request.config.getoption("device")
    with pytest.MonkeyPatch.context() as patch:
        if chosen != "cpu":
            patch.setenv("INTAGLIO_TEST_DEVICE", chosen)
            for session in (ig.InferenceSession, ig.TrainingSession):
                patch.setattr(session, "__init__", on_device(session.__init__, chosen))
            if program := shutil.which("intaglio"):
                folder = tmp_path_factory.mktemp("program")
                write_program(folder, program, chosen)
                patch.setenv("PATH", str(folder), prepend=os.pathsep)
        yield chosen
