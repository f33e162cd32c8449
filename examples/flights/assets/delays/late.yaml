description: An hour before it is due to leave, will a flight be late?
model:
  from: training
  label: is_late
  inputs: [carrier, origin, hour, distance, temp, wind_speed, visibility, rain_last_6h, left_last_2h, delay_last_2h]
  algorithm: logistic
  split: { test: 0.25, time: asked_at }
checks:
  - auc >= 0.7
