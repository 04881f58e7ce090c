"""What the files of a release hold, and what they do not."""

import hashlib
import tarfile
import unittest
import zipfile
from pathlib import Path

from support import ARCHIVE, NPM_PACKAGE, RELEASE, ROOT, VERSION, WHEEL


def read_tar(path: Path) -> dict[str, bytes]:
    """Each file's content, by its path inside the one directory at the top."""
    with tarfile.open(path) as tar:
        files = (entry for entry in tar if entry.isfile())
        return {it.name.split("/", 1)[1]: tar.extractfile(it).read() for it in files}


def sources(directory: str, pattern: str) -> set[str]:
    base = ROOT / directory
    files = (it for it in base.glob(pattern) if it.is_file() and "__pycache__" not in it.parts)
    return {str(file.relative_to(base)) for file in files}


class Contents(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.archive = read_tar(ARCHIVE)
        cls.npm_package = read_tar(NPM_PACKAGE)
        with zipfile.ZipFile(WHEEL) as wheel:
            cls.wheel = {name: wheel.read(name) for name in wheel.namelist()}

    def test_each_file_matches_its_checksum(self):
        for file in [ARCHIVE, WHEEL, NPM_PACKAGE]:
            digest = hashlib.sha256(file.read_bytes()).hexdigest()
            written = (RELEASE / f"{file.name}.sha256").read_text()
            self.assertEqual(written, f"{digest}  {file.name}\n")

    def test_each_file_has_the_workspaces_version(self):
        self.assertIn(f"runbus-{VERSION}-", ARCHIVE.name)
        self.assertIn(f"runbus-{VERSION}-", WHEEL.name)
        self.assertEqual(NPM_PACKAGE.name, f"runbus-browser-{VERSION}.tgz")

    def test_each_file_holds_the_licence(self):
        licence = (ROOT / "LICENSE").read_bytes()
        self.assertEqual(self.archive["LICENSE"], licence)
        self.assertEqual(self.wheel[f"runbus-{VERSION}.dist-info/licenses/LICENSE"], licence)
        self.assertEqual(self.npm_package["LICENSE"], licence)

    def test_the_wheel_carries_the_archives_program(self):
        program = self.wheel[f"runbus-{VERSION}.data/scripts/runbus"]
        self.assertTrue(program == self.archive["runbus"], "the two programs differ")

    def test_the_wheel_holds_its_two_packages_and_no_other_source(self):
        expected = sources("adapters/python", "runbus/**/*")
        expected |= sources("adapters/agent-zero", "runbus_agent_zero/**/*")
        shipped = {name for name in self.wheel if not name.startswith(f"runbus-{VERSION}.")}
        self.assertEqual(shipped, expected)

    def test_the_npm_package_holds_each_module_with_its_types_and_nothing_else(self):
        expected = {"package.json", "README.md", "LICENSE"}
        for source in sources("adapters/browser/src", "**/*.ts"):
            expected |= {f"dist/{source.removesuffix('.ts')}{it}" for it in [".js", ".d.ts"]}
        self.assertEqual(set(self.npm_package), expected)

    def test_nothing_beside_the_program_names_a_directory_of_this_machine(self):
        # .ci/release judges the program, since only it knows whether that was built for shipping.
        files = [*self.archive.items(), *self.wheel.items(), *self.npm_package.items()]
        for directory in [ROOT, Path.home()]:
            naming = [name for name, content in files if f"{directory}/".encode() in content]
            self.assertEqual([it for it in naming if Path(it).name != "runbus"], [], directory)
