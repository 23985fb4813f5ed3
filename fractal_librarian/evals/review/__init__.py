"""Reviews, in which a person and an agent test a claim or a lesson. Every step is logged.

`facts.py` defines the phases and verbs, and `scales.py` the two scales. `phases.py` and
`claim_actions.py` build the actions, and `action_log.py` runs and logs them.
"""
