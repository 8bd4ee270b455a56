"""Stretches of the past as people name them: `2h`, `3 am`, `yesterday 14:00`, `22:00..02:00`."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo

from pve_steward.errors import invalid, shorten
from pve_steward.units import DAY, utc

HOUR = 3600
YEAR = 365 * DAY
FORMS = "Write 2h, 7d, 3am, yesterday 14:00, last night, monday, 2026-03-01T03:00Z, or two of them as A..B."
UNITS = {"m|min|minute": 60, "h|hr|hour": HOUR, "d|day": DAY, "w|week": 7 * DAY, "mo|month": 30 * DAY, "y|year": YEAR}
WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday".split()
FILLER = re.compile(r"\b(?:at|around|about|on|in|the|from|between|past|last(?! night)|this(?= morning))\b|[-,](?= )")
LENGTH = re.compile(r"-?(?:(?P<number>\d{1,6}(?:\.\d+)?) ?|an? )?(?P<unit>[a-z]+?)s?(?P<ago> ago)?")
DATE = re.compile(rf"(\d{{4}}-\d\d-\d\d)t?|\b(today|morning|yesterday|last night|{'|'.join(WEEKDAYS)})\b")
CLOCK = re.compile(
    r"(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:\.\d+)?)?)? ?(?P<half>[ap]m)? ?"
    r"(?P<zone>z|utc|[+-]\d\d:?\d\d)?"
)
PARTS_OF_DAY = {"last night": (-4, 7), "morning": (5, 12)}


@dataclass(frozen=True)
class Window:
    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start

    def overlaps(self, start: float, end: float) -> bool:
        return start <= self.end and end >= self.start

    def __str__(self) -> str:
        return f"{utc(self.start)}..{utc(self.end)}"


def is_duration(text: str) -> bool:
    """As `2h` or `last week`, which mean the same in every time zone."""
    return bool(_length(_plain(text)))


def parse_window(text: str, now: datetime, margin: float) -> Window:
    """A single moment stands for `margin` seconds on either side of it."""
    plain, present = _plain(text), now.timestamp()
    if plain.startswith("since "):
        plain = f"{plain.removeprefix('since ')}..now"
    try:
        match re.split(r" ?\.\. ?| (?:to|until|and) |(?<=[ap]m)-|(?<=^\d\d:\d\d)-", plain):
            case [one] if (length := _length(one)) and not one.endswith(" ago"):
                start, end = present - length, present
            case [one]:
                start, end = _stretch(one, now)
                start, end = (start - margin, end + margin) if start == end else (start, end)
            case [first, second]:
                start = _stretch(first, now)[0]
                end = _stretch(second or "now", now, after=start)[1]
            case _:
                raise ValueError
    except (ValueError, OverflowError, OSError):  # The last is how Windows refuses a time before 1970.
        raise invalid(f"'{shorten(text, 60)}' is not a time that can be read.", FORMS) from None
    if start >= min(end, present):
        raise invalid(f"'{shorten(text, 60)}' starts after its end or in the future. It is {utc(present)}.", FORMS)
    if start < present - YEAR - DAY:
        raise invalid(
            f"'{shorten(text, 60)}' starts more than a year ago. It is {utc(present)}.", "Look back less far."
        )
    return Window(start, min(end, present))


def _plain(text: str) -> str:
    text = re.sub(r"([ap])\.m\.?", r"\1m", text[:100].lower().replace(" - ", ".."))
    return " ".join(FILLER.sub(" ", text).replace("noon", "12pm").replace("midnight", "12am").split())


def _length(text: str) -> float | None:
    found = LENGTH.fullmatch(text)
    unit = found and next((seconds for names, seconds in UNITS.items() if found["unit"] in names.split("|")), None)
    return float(found["number"] or 1) * unit if found and unit else None


def _stretch(text: str, now: datetime, after: float | None = None) -> tuple[float, float]:
    """The start and end of a day, or a moment twice. A bare time of day is the latest one, or the next `after`."""
    if text == "now" or _length(text):
        moment = now.timestamp() - (_length(text) or 0)
        return moment, moment
    named = DATE.search(text)
    day = (named[1] or named[2]) if named else ""
    clock_text = DATE.sub("", text, 1).strip()
    if day and not clock_text:
        midnight = datetime.combine(_date(day, now.date()), datetime.min.time(), now.tzinfo)
        first, last = (midnight + timedelta(hours=hours) for hours in PARTS_OF_DAY.get(day, (0, 24)))
        is_still_to_come = day in PARTS_OF_DAY and first > now
        back = timedelta(days=1 if is_still_to_come else 0)
        return (first - back).timestamp(), (last - back).timestamp()
    clock = CLOCK.fullmatch(clock_text)
    if not clock or not (clock["minute"] or clock["half"]) or (clock["half"] and int(clock["hour"]) > 12):
        raise ValueError
    hour = int(clock["hour"])
    if clock["half"]:
        hour = hour % 12 + (12 if clock["half"] == "pm" else 0)
    base = (now if day or after is None else datetime.fromtimestamp(after, UTC)).astimezone(_zone(clock["zone"], now))
    on = _date(day, base.date())
    found = datetime(
        on.year, on.month, on.day, hour, int(clock["minute"] or 0), int(clock["second"] or 0), 0, base.tzinfo
    )
    if not day and after is not None:
        if found <= base:
            found += timedelta(days=1)
    elif day in ("", "last night"):
        is_last_evening = day == "last night" and hour >= 12
        if found > base or is_last_evening:
            found -= timedelta(days=1)
    return found.timestamp(), found.timestamp()


def _date(name: str, today: date) -> date:
    if name[:1].isdecimal():
        return date.fromisoformat(name)
    if name in WEEKDAYS:
        return today - timedelta(days=(today.weekday() - WEEKDAYS.index(name)) % 7 or 7)
    return today - timedelta(days=1) if name == "yesterday" else today


def _zone(typed: str | None, now: datetime) -> tzinfo | None:
    if typed is None:
        return now.tzinfo
    if typed in ("z", "utc"):
        return UTC
    offset = timedelta(hours=int(typed[1:3]), minutes=int(typed[-2:]))
    return timezone(-offset if typed[0] == "-" else offset)
