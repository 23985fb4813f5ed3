"""Applies the lease to a runtime's own tools.

`command.py` starts once for every tool call, and loading the code that decides would take many
times as long as deciding. So it passes the call to a process that has loaded that code: the server,
or else a background process that it starts. Each of them calls `decision.clear`.

`command.py` and `background_client.py` must import almost nothing. Even `json` is too slow.
"""
