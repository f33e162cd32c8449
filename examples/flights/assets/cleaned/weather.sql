/*---
key: [origin, time_hour]
columns:
  wind_speed: { unit: mph, max: 200 }
---*/
select
    origin, time_hour,
    -- A reading is filed under the start of the hour in which it was taken.
    time_hour + interval '1 hour' as reported_at,
    temp, precip, visib,
    -- One reading says 1,048 mph.
    case when wind_speed < 200 then wind_speed end as wind_speed
from raw_weather
