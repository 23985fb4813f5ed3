"""The console: server-rendered pages for operators and mentors. Start reading at `app.py`.

A page is a function on a router. Every page except the login requires a session, and every POST
requires the session's form key. `LoggedIn` accepts both roles, and `OperatorOnly` only an operator:

    @router.post("/inbox/{receipt}")
    def answer(visit: LoggedIn, receipt: str) -> Response:
        act(visit.journal, visit.role, receipt, visit.field("text"))
        return visit.redirect("/inbox", "Answered.")

`visit.render("inbox.html", **context)` renders a template, which also receives `visit`. An
`InputError` becomes a page with status 400, and an `HTTPException` a page with its own status.

A template extends `base.html`, sets `section` for the navigation, and fills the blocks `title`
and `content` (and `head`, to load a file from `static/`). It imports `parts.html` with context, and
calls `parts.key()` inside each form. The filters are in `rendering.py`, and the components are
listed in `static/console.css`. The Content Security Policy blocks inline scripts and styles.
"""
