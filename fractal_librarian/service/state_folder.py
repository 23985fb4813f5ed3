"""Finds the state folder. This is apart from the settings, which the hook has no time to import."""

import os


def state_folder() -> str:
    if chosen := os.environ.get("LIBRARIAN_HOME"):
        return os.path.realpath(os.path.expanduser(chosen))
    from platformdirs import user_data_dir

    return os.path.realpath(user_data_dir("fractal-librarian"))
