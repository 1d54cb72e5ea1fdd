"""``check_structure``: does a model apply its parameters only to inputs like those of training?

That is the requirement of the paper's section 4.2. The files, in the order of the work:

- ``check`` draws the rows, and ``recording`` runs them while it watches every module.
- ``arguments`` reads what a module is called with, and ``tracing`` finds who applies a parameter.
- ``module_inputs`` collects one module's inputs. ``sketch`` shortens them to points, and
  ``neighbours`` finds the distance from a point to the nearest training point.
- ``seen`` decides from those distances whether one module's inputs are seen, and ``requirement``
  draws the conclusion for the whole model.
"""

from gradgap._remedies.structure.check import check_structure

__all__ = ["check_structure"]
