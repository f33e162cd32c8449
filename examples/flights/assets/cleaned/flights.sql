/*---
description: The flights that left, with real times
key: [carrier, flight, origin, scheduled_at]
drop:
  cancelled: delay is null
columns:
  # No flight left an hour early, so none can see its own delay at `asked_at`.
  delay: { unit: minutes, min: -59 }
checks:
  - dropped_share() < 0.05
---*/
with timed as (
    select *, time_hour + minute * interval '1 minute' as scheduled_at from raw_flights
)

select
    carrier, flight, origin, dest, distance, hour, scheduled_at,
    scheduled_at - interval '1 hour' as asked_at,
    scheduled_at + dep_delay * interval '1 minute' as left_at,
    dep_delay as delay,
    dep_delay > $late_minutes as is_late
from timed
