"""What is said of a table's columns: which have shifted, and which give the target away."""

import numpy as np
import pandas as pd
import pytest

import gradgap

ROWS = 600


def table(seed):
    rng = np.random.default_rng(seed)
    columns = {
        "size": rng.uniform(1, 9, ROWS),
        "cost": rng.lognormal(size=ROWS),
        "count": rng.poisson(3, ROWS),
        "kind": rng.choice(list("abc"), ROWS),
        "shop": [f"shop {number}" for number in rng.zipf(1.5, ROWS)],
    }
    return pd.DataFrame(columns | {"y": rng.normal(size=ROWS)})


def shifts(old, new, **options):
    found = gradgap.check(old, held_out=new.drop(columns="y"), target="y", **options)
    return [(shift["column"], shift["kind"]) for shift in found.shifts]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"size": lambda t: t["size"] * 2.54}, [("size", "outside_range")]),
        ({"size": lambda t: 1 + (t["size"] - 1) / 2}, [("size", "values")]),
        ({"size": lambda t: t["size"].where(t.index % 10 > 0)}, [("size", "missing")]),
        ({"count": 3}, [("count", "constant")]),
        ({"kind": "b"}, [("kind", "constant")]),
        ({"kind": lambda t: t.kind.where(t.index % 10 > 0, "new")}, [("kind", "unseen_levels")]),
        ({"kind": lambda t: t.kind.where(t.index % 2 > 0, "a")}, [("kind", "shares")]),
        (
            {"size": lambda t: t["size"].where(t.index % 10 > 0), "cost": lambda t: -t.cost},
            [("cost", "outside_range"), ("size", "missing")],
        ),
    ],
)
def test_a_shift_is_named_by_its_kind_and_the_largest_comes_first(change, expected):
    assert shifts(table(0), table(1).assign(**change)) == expected


def test_without_a_shift_hardly_any_column_is_named():
    assert sum(bool(shifts(table(seed), table(100 + seed)[:100])) for seed in range(20)) <= 1


def test_the_rows_of_a_cluster_count_as_one():
    def patients(seed):
        few = table(seed)[:10].assign(patient=[f"p{seed}-{n}" for n in range(10)])
        return pd.concat([few] * 60).assign(cost=table(seed).cost.to_numpy())

    assert shifts(patients(0), patients(1)) != []
    assert shifts(patients(0), patients(1), cluster="patient") == []


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        (lambda t: t["size"] - t["count"] + 5, [(["size", "count"], "sum", True)]),
        (lambda t: (t["size"] * t.cost).round(4), [(["size", "cost"], "product", True)]),
        (lambda t: np.log(t.cost), [(["cost"], "recoding", True)]),
        (lambda t: t.kind.str.upper(), [(["kind"], "recoding", True)]),
        (lambda t: t.kind == "a", [(["kind"], "rule", False)]),
        (lambda t: t["size"] > 8, [(["size"], "rule", False)]),
        (lambda t: 2 * t["size"] + 3 * t.cost, []),
        (lambda t: t["size"] + t.cost + t.y / 10, []),
        (lambda t: t.index % 100 == 0, []),
    ],
)
def test_columns_that_give_the_target_away(target, expected):
    plan = gradgap.check(table(0).assign(y=target), target="y", dry_run=True).to_dict()
    assert [tuple(leak.values()) for leak in plan["leaks"]] == expected
    left_out = [name for columns, _, is_left_out in expected if is_left_out for name in columns]
    assert [name for name, why in plan["unused"].items() if "away" in why] == left_out


def test_a_leak_that_the_user_names_as_a_feature_stays():
    data = table(0).assign(y=lambda t: t.cost * 2)
    plan = gradgap.check(data, target="y", features=["cost", "size"], dry_run=True).to_dict()
    assert (set(plan["features"]), plan["leaks"][0]["left_out"]) == ({"cost", "size"}, False)
