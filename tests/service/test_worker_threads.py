import asyncio
import subprocess
import sys
import threading
from contextvars import ContextVar

import pytest

from fractal_librarian.service.worker_threads import WorkerThreads


@pytest.fixture
def threads():
    made = WorkerThreads(2, "test")
    yield made
    made.close()


def test_work_sees_the_callers_context_and_its_error_reaches_the_caller(threads):
    variable = ContextVar("variable")

    async def main():
        variable.set("set")
        with pytest.raises(ZeroDivisionError):
            await threads.run(lambda: 1 / 0)
        return await threads.run(variable.get)

    assert asyncio.run(main()) == "set"


def test_threads_run_side_by_side_up_to_the_limit_and_are_reused(threads):
    both = threading.Barrier(2, timeout=30)

    def meet():
        both.wait()
        return threading.current_thread()

    async def main():
        return await asyncio.gather(*(threads.run(meet) for _ in range(6)))

    assert len(set(asyncio.run(main()))) == 2


def test_cancelled_work_is_finished_before_the_process_exits():
    script = """
import asyncio, time
from fractal_librarian.service.worker_threads import WorkerThreads

async def main():
    threads = WorkerThreads(1, "test")
    task = asyncio.create_task(threads.run(lambda: (time.sleep(0.2), print("finished"))))
    await asyncio.sleep(0)
    task.cancel()

asyncio.run(main())
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert (ran.stdout, ran.stderr) == ("finished\n", "")
