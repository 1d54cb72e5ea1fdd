"""Does an early cosine predict the final drop in accuracy, and better than the early losses do?

``grid`` trains and measures many small models, ``analysis`` compares the predictors on them, and
``summary`` turns that into a table and a figure.
"""

from gradgap._paper.studies.prediction.grid import Setting, load, run
from gradgap._paper.studies.prediction.summary import draw, findings
from gradgap._paper.studies.study import Study

STUDY = Study(
    settings={"quick": Setting(shares=2, steps=40, rows=512, samples=128), "paper": Setting()},
    load=load,
    run=run,
    findings=findings,
    draw=draw,
)
