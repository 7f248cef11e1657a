"""Install Stagewise as a stranger would, outside the checkout, and run the main job. `make test-install` runs this.

Each Python gets the wheel and then the last commit by its git URL. The oldest also gets the lowest versions that
pyproject.toml allows, and a selection of the tests. `uv` must be installed beside this script's interpreter.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
UV = [sys.executable, "-m", "uv", "--quiet"]
TEST_TOOLS = ["hypothesis", "lightgbm", "onnxruntime", "openpyxl", "pandas", "polars", "pytest"]
# Between them, they use every dependency.
TESTS = "columns command command_files export_onnx plot progress report sklearn_tools"


def run(*command: object, folder: Path) -> None:
    # The checkout must not be importable. The kernels outlive an environment, so each Numba compiles once.
    environment = os.environ | {"PYTHONPATH": "", "NUMBA_CACHE_DIR": str(folder / "kernels"), "MPLBACKEND": "Agg"}
    subprocess.run(list(map(str, command)), cwd=folder, env=environment, check=True)


def build_wheel(folder: Path) -> Path:
    """From the source distribution, so that both are checked."""
    run(*UV, "build", ROOT, "--out-dir", folder, folder=folder)
    [wheel] = folder.glob("*.whl")
    sources = subprocess.check_output(["git", "ls-files"], cwd=ROOT / "src", text=True).splitlines()
    with zipfile.ZipFile(wheel) as archive:
        if lacking := set(sources) - set(archive.namelist()):
            sys.exit(f"The wheel lacks {sorted(lacking)}.")
    return wheel


def install(folder: Path, python: str, *requirements: object) -> Path:
    """The interpreter of a new environment."""
    folder.mkdir(exist_ok=True)
    run(*UV, "venv", "--clear", "--no-python-downloads", "--python", python, "venv", folder=folder)
    interpreter = folder / "venv" / ("Scripts" if os.name == "nt" else "bin") / "python"
    run(*UV, "pip", "install", "--python", interpreter, *requirements, folder=folder)
    return interpreter


def check_lowest(folder: Path, python: str, wheel: Path) -> None:
    lowest = ["--resolution", "lowest-direct", "-r", ROOT / "pyproject.toml", "--extra", "onnx", wheel]
    interpreter = install(folder, python, *lowest)
    run(interpreter, ROOT / "scripts" / "main_job.py", folder=folder)
    pinned = folder / "pinned.txt"
    pinned.write_bytes(subprocess.check_output([*UV[:-1], "pip", "freeze", "--python", interpreter]))
    run(*UV, "pip", "install", "--python", interpreter, "--constraint", pinned, *TEST_TOOLS, folder=folder)
    tests = [ROOT / "tests" / f"test_{name}.py" for name in TESTS.split()]
    run(interpreter, "-m", "pytest", "-p", "no:cacheprovider", "--disable-warnings", *tests, folder=folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="*", default=["3.11", "3.13"], help="versions or paths, the oldest first")
    parser.add_argument("--only", choices=["newest", "lowest"], help="the versions of the dependencies")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        wheel = build_wheel(folder := Path(name))
        for number, python in enumerate(options.pythons if options.only != "lowest" else ()):
            for source in (wheel, f"git+{ROOT.as_uri()}"):
                print(f"Python {python}, from {source}", flush=True)
                own = folder / str(number)
                run(install(own, python, source), ROOT / "scripts" / "main_job.py", folder=own)
        if options.only != "newest":
            print(f"Python {options.pythons[0]}, with the lowest versions", flush=True)
            check_lowest(folder / "lowest", options.pythons[0], wheel)


if __name__ == "__main__":
    main()
