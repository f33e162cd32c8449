# The applications as they arrive, faults and all.
source:
  files: data/applications.csv
drift: off
columns:
  application_id: { type: int }
  applied_on: { type: date }
  income: { type: int, unit: INR, description: Yearly income as the applicant typed it }
  amount: { type: int, unit: INR }
  repaid: { type: int, description: 1 if the loan was repaid and 0 if not }
