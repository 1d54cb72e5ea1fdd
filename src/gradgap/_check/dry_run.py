"""``gradgap check --dry-run``, which shows how the data is understood. It needs no torch."""

from gradgap._check.arrays import to_arrays
from gradgap._check.options import Options
from gradgap._check.plan import make_plan
from gradgap._check.splitting import can_split, split_rows, usable_rows
from gradgap._check.task import choose_task
from gradgap._check.user_data import read_user_data
from gradgap._results.check import CheckPlan


def dry_run(options: Options) -> CheckPlan:
    """Go as far as the flags allow. There may be no target, and no way to split."""
    user_data = read_user_data(options)
    task = None
    if user_data.target is not None:
        task = choose_task(user_data, user_data.target, options)
    usable = usable_rows(user_data, task)
    split = None
    if can_split(user_data, task, options):
        split = split_rows(user_data, task, options, usable)
    if task is not None:
        to_arrays(user_data, task, usable.rows)  # to find bad values and images
    return make_plan(user_data, task, usable, split)
