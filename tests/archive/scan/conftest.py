import threading

import pytest


@pytest.fixture
def no_forking():
    """Keep a second thread running, so that each worker is a new Python and not a fork."""
    done = threading.Event()
    thread = threading.Thread(target=done.wait)
    thread.start()
    yield
    done.set()
    thread.join()
