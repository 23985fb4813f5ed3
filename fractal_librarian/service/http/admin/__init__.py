"""`/admin`: the operator's and the mentor's acts as JSON. Start at `app.py`.

Every route needs a mentor's or an operator's token. A route takes `Calling` for either, or
`Operating` for the operator alone (both in `callers.py`). An `InputError` becomes a 400.
"""
