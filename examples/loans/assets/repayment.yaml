# Will a loan be repaid? Blank incomes are filled in from the train rows alone.
model:
  from: loans
  label: repaid
  inputs: [income, amount_to_income, years_employed, late_payments, city]
  algorithm: logistic
  split: { test: 0.3, time: applied_on }
checks:
  - auc >= 0.7
