"""Does an early gap predict the final drop in accuracy, and better than the early losses do?"""

from gradgap._paper.studies.prediction.figure import draw
from gradgap._paper.studies.prediction.findings import findings
from gradgap._paper.studies.prediction.grid import materials
from gradgap._paper.studies.prediction.runs import Setting, run
from gradgap._paper.studies.study import Study

STUDY = Study(
    settings={"quick": Setting(shares=2, steps=40, rows=512, samples=128), "paper": Setting()},
    load=materials,
    run=run,
    findings=findings,
    draw=draw,
)
