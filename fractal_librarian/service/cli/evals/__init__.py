"""The commands for mentors: ratings, questions, reviews and transcripts."""
