"""The wheel, in a virtual environment that has nothing else and is not on PATH."""

import shutil
import sys

from support import APP, VERSION, WHEEL, InScratch, run


class Wheel(InScratch):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=cls.scratch)
        cls.python = cls.scratch / "venv/bin/python"
        run(sys.executable, "-m", "pip", "--python", cls.python, "install", WHEEL, cwd=cls.scratch)

    def test_it_installs_the_command(self):
        printed = run(self.scratch / "venv/bin/runbus", "--version", cwd=self.scratch)
        self.assertEqual(printed, f"runbus {VERSION}")

    def test_a_worker_and_a_publisher_answer_through_a_private_hub(self):
        shutil.copy(APP / "host.py", self.scratch)
        printed = run(self.python, "host.py", cwd=self.scratch)
        self.assertEqual(
            printed.splitlines(),
            ["user: Hello", "assistant: You asked: Hello", "user: News?", "assistant: None."],
        )

    def test_it_installs_the_agent_zero_plugin_with_a_program(self):
        root = self.scratch / "agent-zero"
        (root / "helpers").mkdir(parents=True)
        (root / "agent.py").touch()
        (root / "helpers/plugins.py").touch()
        run(self.python, "-m", "runbus_agent_zero", root, cwd=self.scratch)
        printed = run(root / "usr/plugins/runbus/lib/bin/runbus", "--version", cwd=self.scratch)
        self.assertEqual(printed, f"runbus {VERSION}")
