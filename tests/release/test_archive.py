"""The program from the archive, with nothing else around it."""

import json
import urllib.request

from support import TOKEN, VERSION, InScratch, run, serving, unpack_program


class Archive(InScratch):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.program = unpack_program(cls.scratch)
        cls.url = cls.enterClassContext(serving(cls.program, cls.scratch))

    def get(self, path):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(self.url + path) as response:
            return response.read().decode()

    def test_the_hub_answers_a_run(self):
        answer = run(self.program, "run", self.url, "Hello", "--token", TOKEN, cwd=self.scratch)
        self.assertEqual(answer, "You said: Hello")

    def test_the_hub_has_the_workspaces_version(self):
        self.assertEqual(json.loads(self.get("/health"))["version"], VERSION)

    def test_the_console_is_inside_the_program(self):
        self.assertIn("<title>runbus", self.get("/console/"))
