training_set:
  from: flights
  time: asked_at
  features: [conditions, congestion]
