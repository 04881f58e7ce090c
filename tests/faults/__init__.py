"""The fault harness, which docs/reliability.md describes. It knows a hub only from outside.

judge      what was sent, acknowledged and shown, and the verdict; no I/O
script     what a run says
node       a hub's process; `fleet` is the load balancer in front of them
publisher, viewer, agents
           the hub's peers
traffic    runs from their start to their verdict, and the closing audit
one_node   faults of a hub on SQLite, made with `disk`
cluster    faults of three hubs on PostgreSQL, made with `database`
shift      one set of nodes and data, from its set-up to its removal
waiting    deadlines
tally      the figures
"""
