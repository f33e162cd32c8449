features:
  from: weather
  entity: origin
  time: time_hour
  known_at: reported_at
  ttl: 6h
  values:
    temp: temp
    wind_speed: wind_speed
    visibility: visib
    rain_last_6h: sum(precip) over 6h
