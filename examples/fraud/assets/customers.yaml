source:
  files: data/customers.csv
key: id
columns:
  email: { pii: true }
