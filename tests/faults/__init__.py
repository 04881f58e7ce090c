"""The fault harness, which docs/reliability.md describes. It knows a hub only from outside.

A round is made of shifts. A shift starts hubs on fresh data, puts traffic on them, injects faults,
and ends with an audit of every run and thread.

| File                             | Holds                                                       |
| -------------------------------- | ----------------------------------------------------------- |
| `judge`, `tree`, `following`     | The judges of a run, a thread and a follower, with no I/O   |
| `messages`                       | The messages that events build                              |
| `waiting`, `recovery`            | Deadlines; whether service is back in time after a fault    |
| `node`, `balancer`               | One hub's process; the load balancer in front of the hubs   |
| `script`, `turn`                 | The events of a single run; those of a conversation's turn  |
| `publisher`, `agents`            | The peers that produce runs                                 |
| `viewer`, `follower`             | The peers that read a run and a thread                      |
| `driver`, `conversation`         | A run from its start to its verdict; a thread, turn by turn |
| `traffic`                        | The mix of runs and conversations, and the audit            |
| `shift`                          | One set of nodes and data, from its set-up to its removal   |
| `disk`, `outsider`, `one_node`   | A simulated disk; other programs; the faults of one hub     |
| `database`, `relay`, `cluster`   | A scratch PostgreSQL; the way to it; the faults of three    |
| `plan`, `round`                  | Which shifts make up a round; running them                  |
| `stats`, `results`               | The figures; how the parts of a long round add up           |
"""
