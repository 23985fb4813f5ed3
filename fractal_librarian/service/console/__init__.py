"""The console: server-rendered pages for operators and mentors. Start reading at `app.py`.

A page is a function on a router. Every page except the login requires a session, and every POST
requires the session's form key. `LoggedIn` accepts both roles, and `OperatorOnly` only an operator:

    @router.post("/inbox/{receipt}")
    def answer(visit: LoggedIn, receipt: str) -> Response:
        act(visit.journal, visit.role, receipt, visit.field("text"))
        return visit.redirect("/inbox", "Answered.")

`visit.render("inbox.html", **context)` renders a template, which also receives `visit`. A
form's handler ends with `visit.redirect`, or refuses by raising `InputError`. It needs no code to
act only once or to keep what was typed: see `forms.py`. An `HTTPException` becomes an error page.

A template extends `base.html`, sets `section` for the navigation, and fills the blocks `title`
and `content` (and `head`, to load a file from `static/`). It imports `parts.html` with context, and
calls `parts.key()` inside each form. An element with an id and `data-live` keeps itself up to date.
The filters are in `rendering.py`, and the components are
listed in `static/console.css`. The Content Security Policy blocks inline scripts and styles.
"""
