"""What setup.cfg lists is what the source tree holds."""

from configparser import ConfigParser
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_package_is_listed_for_the_wheel():
    config = ConfigParser()
    config.read(ROOT / "setup.cfg")
    found = {
        ".".join([*package.split("."), *module.parent.relative_to(ROOT / folder).parts])
        for package, folder in [("ace_sbi", "ace_sbi"), ("ace_sbi.simulators", "simulators")]
        for module in (ROOT / folder).rglob("*.py")
    }
    assert set(config["options"]["packages"].split()) == found, "update `packages` in setup.cfg"
