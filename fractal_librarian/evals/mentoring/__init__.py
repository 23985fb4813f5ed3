"""Agents' questions and mentors' advice. Advice grants no permission and proves nothing."""
