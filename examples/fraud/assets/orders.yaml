# Each Monday brings a file with the orders of the week before. An order that is sent twice counts once.
source:
  files: data/orders/*.csv
key: order_id
upsert: {}
columns:
  ts: { type: timestamp, required: true }
  customer_id: { references: customers.id }
  amount: { type: float, unit: INR }
