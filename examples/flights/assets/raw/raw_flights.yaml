description: Every flight that was to leave New York in 2013, as published
source:
  files: data/flights.csv.zip
columns:
  carrier: { references: raw_airlines.carrier }
  origin: { allowed: [EWR, JFK, LGA] }
  time_hour: { type: timestamp, required: true, description: The hour in which it was to leave }
  dep_delay: { type: int, unit: minutes, description: Missing if it was cancelled }
