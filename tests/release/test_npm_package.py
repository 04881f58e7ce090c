"""The npm package, in new projects: one with nothing else, and one with every optional peer."""

import json
import shutil

from support import APP, NPM_PACKAGE, ROOT, TOKEN, InScratch, run, serving, unpack_program

MANIFEST = json.loads((ROOT / "adapters/browser/package.json").read_text())


class Project(InScratch):
    @classmethod
    def install(cls, *others):
        """Installs the package, and the versions of `others` that it is developed with."""
        (cls.scratch / "package.json").write_text("{}")
        for module in APP.glob("*.mjs"):
            shutil.copy(module, cls.scratch)
        pinned = [f"{name}@{MANIFEST['devDependencies'][name]}" for name in others]
        flags = ["--no-audit", "--no-fund", "--ignore-scripts", "--prefer-offline"]
        run("npm", "install", *flags, NPM_PACKAGE, *pinned, cwd=cls.scratch)

    def evaluate(self, module, expression):
        """The value of a JavaScript expression, in which `it` is the imported module."""
        code = f"import * as it from '{module}'; console.log(JSON.stringify(await {expression}))"
        return json.loads(run("node", "--input-type=module", "--eval", code, cwd=self.scratch))


class Alone(Project):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.install()

    def test_its_agent_chats_through_a_hub(self):
        with serving(unpack_program(self.scratch), self.scratch) as url:
            config = json.dumps({"url": f"{url}/", "token": TOKEN})
            thread = self.evaluate("./chat.mjs", f"it.chat({config}, 'Hello')")
        self.assertEqual(thread, ["user: Hello", "assistant: You said: Hello"])

    def test_it_brings_no_react_and_its_copilotkit_part_needs_none(self):
        self.assertFalse((self.scratch / "node_modules/react").exists())
        self.assertIn("keepLive", self.evaluate("@runbus/browser/copilotkit", "Object.keys(it)"))


class WithPeers(Project):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.install(*MANIFEST["peerDependencies"], "typescript", "@types/react")

    def test_every_entry_point_imports(self):
        for path in MANIFEST["exports"]:
            with self.subTest(path):
                module = MANIFEST["name"] + path.removeprefix(".")
                self.assertNotEqual(self.evaluate(module, "Object.keys(it)"), [])

    def test_typescript_finds_the_types_for_node_and_for_a_bundler(self):
        tsc = ["node_modules/.bin/tsc", "--noEmit", "--strict", "--allowJs", "--checkJs"]
        flags = ["--skipLibCheck", "--target", "es2022", "chat.mjs", "mistakes.mjs"]
        for module in ["nodenext", "preserve"]:
            with self.subTest(module):
                self.assertEqual(run(*tsc, *flags, "--module", module, cwd=self.scratch), "")
