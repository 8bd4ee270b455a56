"""How often a backup job runs, from its calendar event: `[weekdays] [[year-]month-day] [[hour:]minute[:second]]`."""

import re
from typing import NamedTuple

WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
SHORTHANDS = {"minutely": "*:*", "hourly": "*:00", "daily": "00:00", "weekly": "mon 00:00", "monthly": "*-*-01"}
EVENT = re.compile(r"(?P<weekdays>[a-z.,]+ )?(?P<date>\S*-\S* )?(?P<time>[0-9*.,/:]+ )?(utc )?")
SPAN = re.compile(r"(?P<first>\*|[0-9]{1,2})(\.\.(?P<last>[0-9]{1,2}))?(/(?P<step>[1-9][0-9]?))?")


class Frequency(NamedTuple):
    """Counts for one week. They compare only between schedules with the same `dates`."""

    dates: str
    days: int
    hours: int
    runs: int


def frequency_of(schedule: str) -> Frequency | None:
    """None for a schedule that is not understood."""
    text = " ".join(schedule.lower().split())
    event = EVENT.fullmatch(SHORTHANDS.get(text, text) + " ")
    if not event:
        return None
    weekdays, time = (event["weekdays"] or "*").strip(), (event["time"] or "0:0").strip()
    for number, name in enumerate(WEEKDAYS):
        weekdays = weekdays.replace(name, str(number))
    hour, minute = time.split(":")[:2] if ":" in time else ("*", time)
    days, hours, minutes = _count(weekdays, 7), _count(hour, 24), _count(minute, 60)
    if not (days and hours and minutes):
        return None
    dates = (event["date"] or "").strip().removeprefix("*-").removeprefix("*-")
    return Frequency("" if dates == "*" else dates, days, days * hours, days * hours * minutes)


def _count(field: str, size: int) -> int:
    """How many of the values below `size` a field such as `1..5,8/2` selects. 0 if it is not understood."""
    values: set[int] = set()
    for item in field.split(","):
        span = SPAN.fullmatch(item)
        if not span:
            return 0
        first = 0 if span["first"] == "*" else int(span["first"])
        is_open = span["first"] == "*" or span["step"]
        last = int(span["last"]) if span["last"] else size - 1 if is_open else first
        values.update(range(first, last + 1, int(span["step"] or 1)))
    return len(values)
