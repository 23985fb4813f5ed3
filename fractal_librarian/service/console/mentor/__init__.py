"""The mentor's pages."""

from fractal_librarian.service.console.mentor import attempt, inbox, lessons, pupils

ROUTERS = (inbox.router, attempt.router, pupils.router, lessons.router)
