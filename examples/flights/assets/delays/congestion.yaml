# A flight's delay is known only once it has left, so the time is `left_at`, and not `scheduled_at`.
features:
  from: flights
  entity: origin
  time: left_at
  values:
    left_last_2h: count(*) over 2h
    delay_last_2h: avg(delay) over 2h
