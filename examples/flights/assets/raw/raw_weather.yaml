description: Hourly readings at the three airports, as published
source:
  files: data/weather.csv
key: [origin, time_hour]
