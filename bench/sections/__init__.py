"""Each section measures some of the goals, and adds them and its tables to the report."""

from . import comparison, crowd, definitions, interfaces, overhead, scale, start, tasks

SECTIONS = {
    "definitions": definitions.measure,
    "jobs": comparison.measure,
    "overhead": overhead.measure,
    "growth": scale.measure_requests,
    "tasks": tasks.measure,
    "start": start.measure,
    "scale": scale.measure,
    "http": crowd.measure,
    "interfaces": interfaces.measure,
}
