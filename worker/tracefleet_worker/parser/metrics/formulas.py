"""The metrics that a template computes from other metrics and from its parameters."""

import math
import sys
from collections.abc import Iterator, Mapping

from tracefleet_shared.spec.analysis import formulas_of
from tracefleet_shared.spec.syntax import formulas
from tracefleet_shared.spec.syntax.fields import Scalar
from tracefleet_shared.spec.syntax.formulas import Operand
from tracefleet_worker.parser.evidence import Evidence, Reading
from tracefleet_worker.parser.metrics.names import closest


def read(evidence: Evidence) -> Iterator[Reading]:
    plan, known = evidence.record.plan, evidence.readings
    texts = formulas_of(plan.metrics)
    # A template's own metric takes its name from any other source, though it is computed last.
    for name in texts:
        known.pop(name, None)
    for name in formulas.in_order(texts):
        spec, formula = plan.metrics[name], formulas.parse(texts[name])
        used = [known[operand.name] for operand in formula.operands if operand.name in known]
        controlled = all(operand.controlled for operand in used)
        reading = Reading(name, None, spec.unit, spec.better, controlled, declared=True)
        try:
            values = {each: _value_of(each, known, plan.params) for each in formula.operands}
            reading.value = formula.value(values)
        except ValueError as error:
            reading.fault = f"{texts[name]} cannot be computed: {error}"
        yield reading


def _value_of(
    operand: Operand, readings: Mapping[str, Reading], params: Mapping[str, Scalar]
) -> float:
    name = operand.name
    if name in params and not operand.quoted:
        if name in readings:
            raise ValueError(
                f"{name} is both a metric and a parameter; "
                f"write `{name}` for the metric, or {{{{ {name} }}}} for the parameter"
            )
        value = params[name]
        if isinstance(value, bool | str) or abs(value) > sys.float_info.max:
            raise ValueError(f"the parameter {name} is {repr(value)[:80]}, not a number")
        return float(value)
    if not (reading := readings.get(name)):
        hint = closest(name, [*readings, *params])
        raise ValueError(f"the run has no metric or parameter {name}; {hint}")
    if reading.value is None or not math.isfinite(reading.value):
        raise ValueError(f"{name} has no value")
    return reading.value
