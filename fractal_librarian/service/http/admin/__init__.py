"""`/admin`: the JSON API for operators and mentors. Start reading at `app.py`.

Every route requires a mentor's or an operator's token. A route takes `Authenticated` to accept
both, or `OperatorOnly` (see `auth.py`). An `InputError` becomes a 400.
"""
