"""The fault harness, which docs/reliability.md describes. It knows a hub only from outside.

A round is made of shifts. A shift starts hubs on fresh data, puts traffic on them, injects faults,
and ends with an audit of every run.

| File                            | Holds                                                       |
| ------------------------------- | ----------------------------------------------------------- |
| `judge`                         | Whether what viewers saw fits what was sent; it does no I/O |
| `waiting`, `stats`              | Deadlines; the figures of a round                           |
| `node`, `balancer`              | One hub's process; the load balancer in front of the hubs   |
| `script`                        | The events that a run sends                                 |
| `publisher`, `viewer`, `agents` | The hub's peers                                             |
| `traffic`                       | Runs from their start to their verdict, and the audit       |
| `shift`                         | One set of nodes and data, from its set-up to its removal   |
| `disk`, `one_node`              | A simulated disk; the faults of one hub on SQLite           |
| `database`, `cluster`           | A scratch PostgreSQL; the faults of three hubs on it        |
"""
