"""Calendar events, the schedules of jobs: `[weekdays] [[year-]month-day] [[hour:]minute[:second]]`."""

from datetime import UTC, datetime, time, timedelta, tzinfo

WEEKDAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
SHORTHANDS = {
    "minutely": "*:*",
    "hourly": "*:00",
    "daily": "00:00",
    "weekly": "mon 00:00",
    "monthly": "*-*-01",
    "quarterly": "*-1,4,7,10-01",
    "semiannually": "*-1,7-01",
    "yearly": "*-01-01",
    "annually": "*-01-01",
}
DAYS_SEARCHED = 5 * 366


def _values(field: str, low: int, high: int) -> list[int]:
    values: set[int] = set()
    for item in field.split(","):
        span, _, step = item.partition("/")
        first, _, last = span.partition("..")
        start = low if first == "*" else int(first)
        if last:
            end = int(last)
        elif step or first == "*":
            end = high
        else:
            end = start
        if not low <= start <= end <= high:
            raise ValueError(item)
        values.update(range(start, end + 1, int(step or 1)))
    return sorted(values)


def next_run(schedule: str, after: float, zone: tzinfo) -> int | None:
    """The first matching time after `after`, if there is one. Raises ValueError for a bad schedule."""
    words = SHORTHANDS.get(schedule, schedule).lower().split()
    if words[-1:] == ["utc"]:
        words, zone = words[:-1], UTC
    if not words:
        raise ValueError(schedule)
    weekday_field = words.pop(0) if words[0][0].isalpha() else "*"
    date_field = words.pop(0) if words and "-" in words[0] else "*-*-*"
    (time_field,) = words or ["0:0"]
    for number, name in enumerate(WEEKDAYS):
        weekday_field = weekday_field.replace(name, str(number))
    year, month, day = date_field.split("-") if date_field.count("-") == 2 else ["*", *date_field.split("-")]
    if ":" in time_field:
        hour, minute, *rest = time_field.split(":")
        second = rest[0] if rest else "0"
    else:
        hour, minute, second = "*", time_field, "0"
    weekdays, years = _values(weekday_field, 0, 6), _values(year, 1970, 2200)
    months, days = _values(month, 1, 12), _values(day, 1, 31)
    first_second = _values(second, 0, 59)[0]
    times = [time(h, m, first_second) for h in _values(hour, 0, 23) for m in _values(minute, 0, 59)]

    today = datetime.fromtimestamp(after, zone).date()
    for date in (today + timedelta(offset) for offset in range(DAYS_SEARCHED)):
        if date.weekday() in weekdays and date.day in days and date.month in months and date.year in years:
            for moment in times:
                if (run := datetime.combine(date, moment, zone).timestamp()) > after:
                    return int(run)
    return None
