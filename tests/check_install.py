"""Install the package as a user would, and run the README's first example.

It is installed in a clean environment outside the checkout: first as a wheel built from the
working tree, then from the git URL of the last commit.
"""

import os
import re
import subprocess
import sys
import tempfile
import venv
import zipfile
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# Neither the package nor a user's own simulators.py may hide the other.
NO_CLASH = """
import pathlib, sys
from importlib.machinery import PathFinder
import simulators
import ace_sbi.simulators

assert simulators.OWNER == "the user"
assert pathlib.Path(ace_sbi.__file__).is_relative_to(sys.prefix), ace_sbi.__file__
assert PathFinder.find_spec("simulators", sys.path[1:]) is None
assert len(ace_sbi.simulators.school_outbreak()) == 14
"""


def run(*command: str | Path, folder: Path) -> None:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run(command, cwd=folder, env=environment, check=True)


def readme_example() -> str:
    block = re.search(
        r"^```python\n(.*?)^```", (ROOT / "README.md").read_text("utf-8"), re.S | re.M
    )
    if block is None:
        sys.exit("README.md has no Python example.")
    return block[1]


def build_wheel(folder: Path) -> Path:
    """Build through a source archive, and check that no file of the package was left out."""
    run(sys.executable, "-m", "build", "--quiet", "--outdir", folder, ROOT, folder=folder)
    (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        shipped = set(archive.namelist())
    listing = subprocess.check_output(["git", "ls-files", "ace_sbi"], cwd=ROOT)
    if missing := set(listing.decode().splitlines()) - shipped:
        sys.exit(f"The wheel lacks {sorted(missing)}. Add them to setup.cfg.")
    return wheel


def main() -> None:
    example = readme_example()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        wheel = build_wheel(folder)

        project = folder / "project"
        project.mkdir()
        (project / "simulators.py").write_text('OWNER = "the user"\n')
        (project / "example.py").write_text(example)

        venv.create(folder / "venv", with_pip=True)
        python = folder / "venv" / "bin" / "python"
        pip = (python, "-m", "pip", "--quiet")
        run(*pip, "install", f"torch=={version('torch').partition('+')[0]}", folder=project)
        for source in (wheel, f"git+{ROOT.as_uri()}"):
            print(f"Running the README's example, installed from {source}", flush=True)
            run(*pip, "install", source, folder=project)
            run(python, "-c", NO_CLASH, folder=project)
            run(python, "example.py", folder=project)
            run(*pip, "uninstall", "--yes", "ace-sbi", folder=project)


if __name__ == "__main__":
    main()
