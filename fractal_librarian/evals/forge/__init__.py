"""The Forge: the ledger in which mentors record how an agent behaved and what it learned.

Each mission is one attempt by a pupil (the agent). A mentor reads the attempt's evidence card,
rates it in seven dimensions, and may write a lesson. A later attempt in the same series is shown
that lesson, and a transfer check records whether the pupil applied it.
"""
