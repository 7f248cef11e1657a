"""Running a long job a few tasks at a time, so that Ctrl-C is seen in between."""

from stagewise.runtime.jit import kernel
from stagewise.runtime.memory import Struct
from stagewise.runtime.team import Team


def run_in_turns(team: Team, task: kernel, job: Struct, n_tasks: int, n_at_once: int) -> None:
    """The kernel adds the job's field `first_task` to its task's number."""
    n_at_once = max(n_at_once, team.size)
    for first in range(0, n_tasks, n_at_once):
        job.assign(first_task=first)
        team.run(task, job, min(n_at_once, n_tasks - first))
