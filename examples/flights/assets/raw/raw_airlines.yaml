source:
  files: data/airlines.csv
key: carrier
