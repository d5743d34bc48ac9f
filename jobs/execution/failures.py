"""How work fails."""

import traceback


class WorkerLost(Exception):
    """The worker's process or machine went away."""


class WorkFailed(RuntimeError):
    """Some work failed every time that it was tried. All that was finished is stored."""

    def __init__(self, task: str, failures: list[str]) -> None:
        super().__init__(task, failures)
        self.task, self.failures = task, failures

    def __str__(self) -> str:
        ending = "Finished work is kept, and the same command tries the rest again."
        return "\n".join(
            [f"{self.task} did not finish.", *(f"  {f}" for f in self.failures), ending]
        )


def describe(error: BaseException) -> str:
    """In one line."""
    first_line = str(error).strip().partition("\n")[0]
    return first_line if isinstance(error, WorkerLost) else f"{type(error).__name__}: {first_line}"


def traceback_of(error: BaseException) -> str:
    return "".join(traceback.format_exception(error)).rstrip()
