"""A user's data, made ready for any split of it: the task, the usable rows and the arrays."""

from dataclasses import dataclass, replace

from gradgap import splits
from gradgap._check.arrays import to_arrays
from gradgap._check.leaks import find_leaks
from gradgap._check.measures import measure_of
from gradgap._check.models.data import ModelData
from gradgap._check.options import CLASSIFICATION, REGRESSION, SEQUENCE, Options
from gradgap._check.plan import make_plan
from gradgap._check.splitting import UsableRows, split_rows, usable_rows
from gradgap._check.task import choose_task
from gradgap._check.user_data import UserData
from gradgap._report.check_plan import leak_note
from gradgap._results.check import CheckPlan, Leak, PredictionTask
from gradgap._results.errors import BALANCED_ERROR


@dataclass(frozen=True, eq=False)
class Problem:
    """What is to be predicted, from which rows and columns."""

    user_data: UserData
    options: Options
    task: PredictionTask
    usable: UsableRows
    data: ModelData
    leaks: tuple[Leak, ...]
    measure: str | None
    """The measure of error that is to decide, if it is not chosen for each split."""

    @classmethod
    def of(cls, user_data: UserData, target: str, options: Options) -> "Problem":
        """Choose the task and load the data. This finds all bad values, and trains nothing."""
        task = choose_task(user_data, target, options)
        usable = usable_rows(user_data, task)
        leaks = find_leaks(user_data, task, usable.rows)
        leaking = [name for leak in leaks if leak.left_out for name in leak.columns]
        task = replace(
            task,
            features={name: kind for name, kind in task.features.items() if name not in leaking},
            unused={**task.unused, **dict.fromkeys(leaking, "gives the target away")},
        )
        data = to_arrays(user_data, task, usable.rows)
        measure = measure_of(options.metric, data, usable.rows)
        if measure is None and options.each and task.name == CLASSIFICATION:
            measure = BALANCED_ERROR  # the same for every level, and each of them allows it
        return cls(user_data, options, task, usable, data, leaks, measure)

    @property
    def compared_columns(self) -> dict[str, str]:
        """The kind of each column that may have shifted: the features and the target."""
        columns = dict(self.task.features)
        if self.task.name != SEQUENCE:
            columns[self.task.target] = "number" if self.task.name == REGRESSION else "category"
        return columns

    def split(self) -> splits.Split:
        return split_rows(self.user_data, self.task, self.options, self.usable)

    def plan(self, split: splits.Split | None) -> CheckPlan:
        plan = make_plan(self.user_data, self.task, self.usable, split)
        notes = tuple(leak_note(leak, self.task.target) for leak in self.leaks)
        return replace(plan, leaks=self.leaks, notes=(*notes, *plan.notes))
