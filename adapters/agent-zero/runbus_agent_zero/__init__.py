"""The runbus plugin for Agent Zero. `python -m runbus_agent_zero /a0` installs it.

Agent Zero forgets every module under `usr.plugins` whenever any plugin changes, so the plugin's
folder holds only entry points, and all that has state is here. A *context* is Agent Zero's word
for one chat. Each thread has a context of its own.

| File             | Holds                                                    | Needs Agent Zero |
| ---------------- | -------------------------------------------------------- | ---------------- |
| `install`        | Fills the plugin's folder, from `plugin/` and this wheel |                  |
| `settings`       | `config.json`, and the one of `agui-provider`            |                  |
| `service`        | Keeps a private hub and its worker as the settings ask   | Yes              |
| `extensions`     | What each of Agent Zero's hooks does                     | Yes              |
| `turn`           | One run on its thread's context: start, steering, cancel | Yes              |
| `team`           | Which subordinates and parallel jobs work for a run      | Yes              |
| `request`        | Which part of a run's input is new to a context          |                  |
| `frontend_tools` | A frontend's tools, as a model is told of them           |                  |
| `translator`     | Turns what one agent does into runbus hooks              |                  |
| `iteration`      | One call of the model, as reasoning, steps and text      |                  |
| `output`         | A run's queue, and a subagent's hooks as events          |                  |
| `reader`         | The strings of a JSON object that is still being written |                  |
| `masking`        | Keeps secrets out of text, also when it comes in pieces  |                  |
"""

NAME = "runbus"
