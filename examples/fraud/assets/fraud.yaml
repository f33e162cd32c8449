model:
  from: training
  label: is_fraud
  inputs: [amount, category, orders_last_1h, times_usual]
  algorithm: logistic
  split: { test: 0.3, time: ts }
checks:
  - auc >= 0.75
