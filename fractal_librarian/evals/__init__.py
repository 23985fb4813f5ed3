"""Evaluation of agents. Every result is computed from the journal and cites its receipts."""
